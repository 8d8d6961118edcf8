//! Whole members in one process, as an application uses them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::time::Duration;

use tidings_domain::{Builder, Domain, Error, Event, Events, LARGEST_MESSAGE, Message};

const SECRET: &str = "correct horse battery staple";

async fn soon<T>(event: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), event).await.expect("it takes too long")
}

fn member(name: &str) -> Builder {
    Domain::builder("test").name(name).listen("tcp://127.0.0.1:0").multicast(false).patience(Duration::from_secs(10))
}

async fn join(builder: Builder) -> (Domain, Events) {
    soon(builder.join()).await.unwrap()
}

async fn refusal(builder: Builder) -> String {
    soon(builder.join()).await.unwrap_err().to_string()
}

/// Passes over earlier lists, and nothing else.
async fn list_of(events: &mut Events, count: usize) -> Vec<String> {
    loop {
        match soon(events.next()).await {
            Some(Event::Members(list)) if list.len() == count => {
                return list.iter().map(|member| member.name().to_owned()).collect();
            }
            Some(Event::Members(_)) => {}
            other => panic!("{other:?} came in place of a list"),
        }
    }
}

async fn message(events: &mut Events) -> Message {
    loop {
        match soon(events.next()).await {
            Some(Event::Message(message)) => return message,
            Some(Event::Members(_)) => {}
            other => panic!("{other:?} came in place of a message"),
        }
    }
}

/// A group that no other test has.
fn own_group() -> SocketAddrV4 {
    let port = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let [high, low] = port.to_be_bytes();
    SocketAddrV4::new(Ipv4Addr::new(239, 254, high, low), 7456)
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_to_one_and_to_all_keep_their_order_and_outlast_their_sender() {
    let (ann, mut ann_events) = join(member("ann")).await;
    let (bob, mut bob_events) = join(member("bob").seed(&ann.urls()[0])).await;
    let (_cy, mut cy_events) = join(member("cy").seed(&bob.urls()[0])).await;
    assert_eq!(list_of(&mut ann_events, 3).await, ["ann", "bob", "cy"]);

    let body = |number: usize| format!("{number:1000}");
    let sending = async {
        for number in 0..10_000 {
            let sent = match number % 7 {
                0 => ann.send_to(bob.me().id(), body(number)).await,
                _ => ann.send_all(body(number)).await,
            };
            sent.unwrap();
        }
        ann.leave().await.unwrap();
    };
    let receiving = async |events: &mut Events, gets_all: bool| {
        for number in (0..10_000).filter(|number| gets_all || number % 7 != 0) {
            let Message { from, is_to_all, body: got, .. } = message(events).await;
            assert_eq!((from.name(), is_to_all, &got[..]), ("ann", number % 7 != 0, body(number).as_bytes()));
        }
        assert_eq!(list_of(events, 2).await, ["bob", "cy"]);
    };
    tokio::join!(soon(sending), receiving(&mut bob_events, true), receiving(&mut cy_events, false));
    assert!(matches!(ann.send_all("late").await, Err(Error::Left)));
    assert_eq!(soon(ann_events.next()).await, None);
}

#[tokio::test]
async fn the_largest_message_and_an_empty_one_arrive() {
    let (ann, mut events) = join(member("ann")).await;
    let (bob, _) = join(member("bob").seed(&ann.urls()[0])).await;
    assert!(matches!(bob.send_all(vec![0; LARGEST_MESSAGE + 1]).await, Err(Error::TooLarge(_))));
    assert!(matches!(bob.send_to(bob.me().id(), "me").await, Err(Error::NoSuchMember(_))));
    for size in [0, LARGEST_MESSAGE] {
        soon(bob.send_all(vec![7; size])).await.unwrap();
        assert!(message(&mut events).await.body == vec![7; size]);
    }
    // Bob has dropped his events, and so holds nobody back.
    for _ in 0..8 {
        soon(ann.send_all(vec![0; 1 << 20])).await.unwrap();
    }
    soon(ann.leave()).await.unwrap();
}

#[tokio::test]
async fn a_member_whose_handles_are_dropped_leaves_in_good_order() {
    let (ann, mut events) = join(member("ann")).await;
    let bob = join(member("bob").seed(&ann.urls()[0])).await;
    bob.0.send_all("bye").await.unwrap();
    drop(bob);
    assert_eq!(message(&mut events).await.body, "bye");
    assert_eq!(list_of(&mut events, 1).await, ["ann"]);
}

#[tokio::test]
async fn those_that_start_at_once_find_each_other_by_multicast_and_no_other_domain() {
    let group = own_group();
    let start = |domain: &str| join(Domain::builder(domain).name(domain).group(group));
    let (mut first, mut second, mut other, mut another) =
        tokio::join!(start("one"), start("one"), start("two"), start("two"));
    for (events, name) in
        [(&mut first.1, "one"), (&mut second.1, "one"), (&mut other.1, "two"), (&mut another.1, "two")]
    {
        assert_eq!(list_of(events, 2).await, [name; 2]);
    }
    assert_eq!(first.0.members(), second.0.members());
}

#[tokio::test]
async fn those_that_advertise_another_address_are_found_by_multicast() {
    let (group, mute) = (own_group(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let url = format!("tcp://localhost:{}", mute.local_addr().unwrap().port());
    let start = || join(member("twin").advertise(&url).multicast(true).group(group));
    let ((first, mut events), _second) = tokio::join!(start(), start());
    assert_eq!(list_of(&mut events, 2).await, ["twin"; 2]);
    assert_eq!(first.urls(), [url]);
}

#[tokio::test]
async fn a_newcomer_joins_two_domains_of_one_name_into_one() {
    let (ann, mut ann_events) = join(member("ann")).await;
    let (bob, mut bob_events) = join(member("bob")).await;
    let _cy = join(member("cy").seed(&ann.urls()[0]).seed(&bob.urls()[0])).await;
    assert_eq!(list_of(&mut ann_events, 3).await, ["ann", "bob", "cy"]);
    assert_eq!(list_of(&mut bob_events, 3).await, ["ann", "bob", "cy"]);
}

/// Each member listens with the next scheme, and has the one before it as its seed.
async fn chain(builder: Builder, host: &str, schemes: &[&str]) {
    let start = |scheme: &str| builder.clone().name(scheme).listen(format!("{scheme}://{host}:0"));
    let (first, mut events) = join(start(schemes[0]).multicast(false)).await;
    let mut members = vec![first];
    for &scheme in &schemes[1..] {
        let (member, _) = join(start(scheme).seed(&members.last().unwrap().urls()[0])).await;
        member.send_all(scheme).await.unwrap();
        assert_eq!(message(&mut events).await.body, scheme);
        members.push(member);
    }
}

async fn chain_transports(host: &str) {
    let builder = Domain::builder("test").patience(Duration::from_secs(10));
    chain(builder.clone(), host, &["tcp", "ws", "udp", "ptcp", "http", "quic", "tcp"]).await;
    chain(builder.secret(SECRET), host, &["quic", "quic"]).await;
}

#[tokio::test]
async fn each_member_may_have_another_transport() {
    chain_transports("127.0.0.1").await;
}

#[tokio::test]
async fn each_member_may_have_another_transport_over_ipv6() {
    if UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return crate::skip::say("loopback has no IPv6 address");
    }
    chain_transports("[::1]").await;
}

#[tokio::test]
async fn a_secret_admits_those_who_have_it_and_tells_the_others_why_not() {
    let (ann, mut events) = join(member("ann").secret(SECRET)).await;
    let seed = &ann.urls()[0];
    let (wrong, none, (bob, _)) = tokio::join!(
        refusal(member("eve").seed(seed).secret("another secret entirely")),
        refusal(member("eve").seed(seed)),
        join(member("bob").seed(seed).secret(SECRET))
    );
    assert!(wrong.contains("secret") && !wrong.contains("entirely") && none.contains("secret"), "{wrong}\n{none}");
    bob.send_all("hello").await.unwrap();
    assert_eq!(list_of(&mut events, 2).await, ["ann", "bob"]);
    assert_eq!(message(&mut events).await.body, "hello");
}

#[tokio::test]
async fn a_seed_of_another_domain_is_an_error() {
    let (other, _) = join(Domain::builder("other").multicast(false)).await;
    let words = refusal(member("ann").seed(&other.urls()[0])).await;
    assert!(words.contains("different domains") && words.contains("`other`"), "{words}");
}

#[tokio::test]
async fn settings_that_are_unsafe_or_senseless_are_refused_with_a_remedy() {
    for (builder, remedy) in [
        (member("ann").listen("tcp://0.0.0.0:0"), "--insecure"),
        (member("ann").advertise("tcp://0.0.0.0:1"), "--insecure"),
        (member("ann").interface(Ipv4Addr::UNSPECIFIED), "--insecure"),
        (member("ann").listen("tls://127.0.0.1:0"), "secret"),
        (member("ann").listen("stomp://127.0.0.1:0"), "tcp://"),
        (member("ann").secret("short"), "openssl"),
        (member("ann").seed("nonsense"), "tcp://"),
        (member("a\nb"), "control"),
        (Domain::builder("no spaces"), "begin with a letter"),
    ] {
        let words = refusal(builder).await;
        assert!(words.contains(remedy), "{words}");
    }
}
