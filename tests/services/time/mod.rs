//! Clients and brokers whose system clocks are hours off.

mod chrony;

use std::path::Path;
use std::time::Duration;

use tidings_client::{Client, Publication, Timestamp, TopicOptions};
use tidings_services::time::{CorrectedClock, Ntp, Source};
use tidings_wire::admin::{Answer, Request};
use tidings_wire::packet::Packet;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};

use self::chrony::Chrony;
use crate::faketime::{fake_clock, libfaketime, set_clock};
use crate::harness::consuming::stored;
use crate::harness::{Broker, Proxy, Shell, Socket, eventually, messages, publish, soon};
use crate::secure::Secure;

const MINUTE_MICROS: i64 = 60_000_000;

/// To the nearest five, which no slow machine blurs.
fn minutes(micros: i64) -> i64 {
    (micros + 5 * MINUTE_MICROS / 2).div_euclid(5 * MINUTE_MICROS) * 5
}

fn minutes_off(time: Timestamp) -> i64 {
    minutes(time.as_micros() - Timestamp::now().as_micros())
}

/// A shell whose commands reach the broker, and whose clock is off.
fn shell_off_by(offset: &str, library: &Path, broker: &Broker) -> Shell {
    let mut shell = Shell::new();
    fake_clock(&mut shell, library);
    set_clock(&shell, offset);
    shell.export("TIDINGS_URL", &broker.url);
    shell
}

async fn restart_off_by(offset: &str, library: &Path, broker: &mut Broker) {
    fake_clock(broker, library);
    set_clock(broker, offset);
    broker.restart().await;
}

/// The source and the offset in minutes that `tidings time` reports.
async fn reported(shell: &Shell, flags: &str) -> (String, i64) {
    let report = shell.run(&format!("time --json {flags}")).await.ok().json().remove(0);
    assert!(report["error_us"].is_u64());
    (report["source"].as_str().unwrap().to_owned(), minutes(report["offset_us"].as_i64().unwrap()))
}

#[tokio::test]
async fn a_real_server_is_heard_within_the_error_although_another_is_silent() {
    let Some(chrony) = Chrony::start().await else { return };
    let (silent, clock) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), CorrectedClock::new());
    let port = chrony.address.rsplit(':').next().unwrap();
    let mut ntp: Ntp = format!("{},localhost:{port}", silent.local_addr().unwrap()).parse().unwrap();
    ntp.correct(&clock).await;

    let (before, status, after) = (Timestamp::now(), clock.status(), Timestamp::now());
    println!("{status:?}");
    assert_eq!(status.source, Source::Ntp(chrony.address.parse().unwrap()));
    let error = status.error.unwrap();
    assert!((before.before(error)..=after.after(error)).contains(&status.time));
}

#[tokio::test]
async fn a_server_that_is_silent_or_not_synchronised_leaves_a_warning_and_the_brokers_clock() {
    let (broker, silent) = (Broker::start().await, UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let outcome = broker.run(&format!("time --json --ntp {}", silent.local_addr().unwrap())).await.ok();
    assert_eq!(outcome.says("no NTP server gives the time").says("no answer").json()[0]["source"], "broker");
    broker.run("time --ntp ntp://localhost").await.exits(2).says("HOST:PORT");
    broker.run("serve --data other --set 'time.ntp=[\"a b\"]'").await.exits(2).says("time.ntp");

    let Some(chrony) = Chrony::launch("") else { return };
    eventually("chronyd answers", async || {
        let outcome = broker.run(&format!("time --json --ntp {}", chrony.address)).await.ok();
        assert_eq!(outcome.json()[0]["source"], "broker");
        outcome.stderr.contains("not synchronised")
    })
    .await;
}

#[tokio::test]
async fn the_first_publish_has_the_brokers_time_and_so_have_expiries_and_ages() {
    let Some(library) = libfaketime() else { return };
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut live = client.subscribe("*").await.unwrap();
    for (topic, offset, correction) in [("slow", "-1h", 60), ("fast", "+1h", -60)] {
        let shell = shell_off_by(offset, &library, &broker);
        assert_eq!(reported(&shell, "").await, ("broker".to_owned(), correction));
        for flags in ["", "--atomic", "--outbox spool"] {
            shell.pipe("<a/>", &format!("pub {topic} --ttl 10m {flags}")).await.ok();
            let message = messages(&mut live, 1).await.remove(0);
            assert_eq!((minutes_off(message.time()), minutes_off(message.expiry().unwrap())), (0, 10));
        }
        assert_eq!(shell.run(&format!("replay {topic} --from -10m")).await.ok().lines().len(), 3);
        assert_eq!(shell.run(&format!("replay {topic} --to -10m")).await.ok().lines().len(), 0);
        assert_eq!(shell.run(&format!("sub {topic} --from -10m --count 3")).await.ok().lines().len(), 3);
    }
}

#[tokio::test]
async fn deadlines_hold_and_times_never_fall_while_the_system_clock_jumps() {
    let Some(library) = libfaketime() else { return };
    let broker = Broker::start().await;
    let (client, shell) = (broker.client().await, shell_off_by("+1h", &library, &broker));
    let _provider = shell.launch("reply echo --exec /bin/cat");
    let call = || client.call(Publication::xml("echo", "<a/>"), Duration::from_secs(30));
    eventually("the provider answers", async || call().await.is_ok()).await;

    let mut times = Vec::new();
    for offset in ["+30d", "-30d", "+1h", "-1h"] {
        set_clock(&shell, offset);
        times.push(call().await.unwrap().time());
        shell.pipe("<a/>", "request echo --deadline 30s").await.ok();
    }
    assert!(times.is_sorted() && times.iter().all(|&time| minutes_off(time) == 0), "{times:?}");
}

#[tokio::test]
async fn a_client_that_comes_to_a_broker_which_is_behind_slows_down_and_says_so() {
    let Some(library) = libfaketime() else { return };
    let mut broker = Broker::start().await;
    let proxy = Proxy::to(&broker).await;
    let client = proxy.client(Client::builder()).await;
    publish(&client, "alarms", "before").await;

    proxy.shut();
    restart_off_by("-1h", &library, &mut broker).await;
    proxy.open(&broker);
    eventually("the client has the new time", async || minutes(client.clock().offset_micros) == -60).await;
    let expiring = Publication::raw("alarms", "after").ttl(Duration::from_secs(600));
    soon(client.publish(expiring).await.unwrap()).await.unwrap();

    let found = stored(&client, "alarms").await;
    assert!(found[0].time() < found[1].time());
    assert_eq!(minutes_off(found[1].expiry().unwrap()), -50);
    assert_eq!(minutes(client.clock().error.unwrap().as_micros() as i64), 60);
}

#[tokio::test]
async fn a_client_without_any_grant_keeps_up_with_its_brokers_clock() {
    let Some(library) = libfaketime() else { return };
    let mut broker = Secure::start().await;
    restart_off_by("+0", &library, &mut broker).await;
    let client = broker.user("nobody", &[]).await;
    set_clock(&broker, "+10m");
    eventually("the client has asked again", async || minutes_off(client.broker_time()) == 10).await;
}

#[tokio::test]
async fn event_times_go_by_ntp_and_expiries_by_the_broker() {
    let (Some(library), Some(chrony)) = (libfaketime(), Chrony::start().await) else { return };
    let mut broker = Broker::start().await;
    restart_off_by("+2h", &library, &mut broker).await;
    let mut shell = shell_off_by("-1h", &library, &broker);
    shell.pipe("<a/>", "pub alarms").await.ok();
    shell.export("TIDINGS_NTP", &chrony.address);
    shell.pipe("<a/>", "pub alarms").await.ok();

    assert_eq!(reported(&shell, "").await, ("ntp".to_owned(), 60));
    let found = stored(&broker.client().await, "alarms").await;
    assert_eq!([&found[0], &found[1]].map(|message| minutes_off(message.time())), [120, 0]);

    // But it is the broker that judges expiries, and that has given the stored times.
    shell.pipe("<a/>", "pub alarms --ttl 10m").await.ok();
    assert_eq!(minutes_off(stored(&broker.client().await, "alarms").await[2].expiry().unwrap()), 130);
    assert_eq!(shell.run("sub alarms --from -10m --count 3").await.ok().lines().len(), 3);
    assert_eq!(shell.run("replay alarms --to -10m").await.ok().lines().len(), 0);
}

#[tokio::test]
async fn a_server_that_is_far_ahead_of_a_broker_costs_no_message() {
    let (Some(library), Some(chrony)) = (libfaketime(), Chrony::start().await) else { return };
    for (max_offset, warning, stored_off) in [("15m", "time.max_offset", -30 * 24 * 60), ("60d", "NTP differs", 0)] {
        let mut broker = Broker::with(&[&format!("time.max_offset={max_offset}")]).await;
        restart_off_by("-30d", &library, &mut broker).await;
        publish(&broker.client().await, "orders", "a month old, says the server").await;
        broker.export("TIDINGS_NTP", &chrony.address);
        broker.restart().await;

        let client = broker.client().await;
        // A new setting has retention run at once.
        client.admin().set_topic("orders", TopicOptions::new().keep(Duration::from_secs(86_400))).await.unwrap();
        for body in ["new", "newer"] {
            publish(&client, "orders", body).await;
        }
        let found = stored(&client, "orders").await;
        assert_eq!((found.len(), minutes_off(found[1].stored_time())), (3, stored_off));
        broker.stop().await.says(warning);
    }
}

#[tokio::test]
async fn a_broker_with_ntp_stamps_stores_expires_and_tells_by_it() {
    let (Some(library), Some(chrony)) = (libfaketime(), Chrony::start().await) else { return };
    let mut broker =
        Broker::serving(&format!("--ntp {} --listen stomp://127.0.0.1:0", chrony.address), &["time.max_offset=2h"])
            .await;
    restart_off_by("+1h", &library, &mut broker).await;
    let client = broker.client().await;
    let mut live = client.subscribe("alarms").await.unwrap();

    broker.pipe("<a/>", "pub alarms --ttl 10m").await.ok();
    let mut stomp = TcpStream::connect(broker.listening("stomp").strip_prefix("stomp://").unwrap()).await.unwrap();
    let frames = "CONNECT\naccept-version:1.2\nhost:a\n\n\0SEND\ndestination:/topic/alarms\n\n<a/>\0\
        BEGIN\ntransaction:t\n\n\0SEND\ndestination:/topic/alarms\ntransaction:t\n\n<a/>\0COMMIT\ntransaction:t\n\n\0";
    stomp.write_all(frames.as_bytes()).await.unwrap();
    for message in messages(&mut live, 3).await {
        assert_eq!((minutes_off(message.time()), minutes_off(message.stored_time())), (0, 0));
    }

    let mut socket = Socket::greet(&broker).await;
    socket.send(|out| out.request(1, &Request::Time)).await;
    let answer = socket.wait_for(|packet| if let Packet::Answer(1, answer) = packet { Some(*answer) } else { None });
    let Ok(Answer::Time(report)) = answer.await else { panic!("the broker does not tell its time") };
    assert!(minutes_off(report.time) == 0 && !report.error().is_zero());
}
