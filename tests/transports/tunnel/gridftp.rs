//! Globus's GridFTP client and server, on hosts that cannot reach each other and take no calls.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tidings_network::{Host, Lan};
use tokio::net::TcpStream;

use super::rig::{Cloud, End, noise};
use crate::harness::{Process, Shell, eventually};

const LENGTH: usize = 48 << 20;
const SERVER: &str = "-port 2811 -port-range 50000,50009 -hostname 127.0.0.1 -allow-anonymous -anonymous-user nobody";

fn find(program: &str) -> Option<PathBuf> {
    let folders = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
    let found = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.exists());
    if found.is_none() {
        assert!(std::env::var("TIDINGS_TEST_TOOLS").as_deref() != Ok("required"), "{program} is not installed");
        crate::skip::say(format_args!("{program} is not installed"));
    }
    found
}

fn start(host: &Host, shell: &Shell, program: &Path, line: &str) -> Process {
    host.within(|| shell.start(Command::new(program).args(line.split(' ')), b"", line))
}

#[tokio::test]
async fn a_gridftp_transfer_arrives_intact_although_a_broker_on_its_way_is_killed() {
    let (Some(copy), Some(serve)) = (find("globus-url-copy"), find("globus-gridftp-server")) else { return };
    if !tidings_network::is_available() {
        return;
    }
    let lan = Lan::new(5);
    let (client, server) = (lan.host(3), lan.host(4));
    for (host, other) in [(client, server), (server, client)] {
        host.block_from(other);
        host.block("tcp flags & (syn | ack) == syn");
    }
    let mut cloud = Cloud::on(&lan.hosts()[..3]).await;

    let (mut shell, content) = (Shell::new(), noise(6, LENGTH));
    shell.write("original", &content);
    fs::set_permissions(shell.path(""), Permissions::from_mode(0o777)).unwrap();
    let [original, uploaded, fetched, parallel] =
        ["original", "uploaded", "fetched", "parallel"].map(|name| shell.path(name).display().to_string());
    let _server = start(server, &shell, &serve, SERVER);
    eventually("the server listens", async || server.run(TcpStream::connect("127.0.0.1:2811")).await.is_ok()).await;

    let (near, far) = (&cloud.urls[0], &cloud.urls[1]);
    let _ends = [
        End::start_on(server, &shell, &format!("offer grid 2811,50000-50009 --url {far}")).await,
        End::start_on(client, &shell, &format!("listen grid 2811,50000-50009 --url {near}")).await,
        // In a parallel download it is the server that connects.
        End::start_on(client, &shell, &format!("offer grid-back 51000-51009 --url {near}")).await,
        End::start_on(server, &shell, &format!("listen grid-back 51000-51009 --url {far}")).await,
    ];
    shell.export("GLOBUS_HOSTNAME", "127.0.0.1");
    shell.export("GLOBUS_TCP_PORT_RANGE", "51000,51009");

    // No flag lets it try again, so one broken connection would fail it.
    let mut upload = start(client, &shell, &copy, &format!("-p 4 file://{original} ftp://127.0.0.1:2811{uploaded}"));
    let arrived = || server.traffic().received_bytes as usize;
    eventually("the transfer is under way", async || arrived() > LENGTH / 8).await;
    cloud.brokers[0].signal(Signal::KILL);
    cloud.brokers[0].wait().await;
    let through_the_dead = lan.host(0).traffic().received_bytes as usize;
    assert!((LENGTH / 8..LENGTH).contains(&through_the_dead), "it was not killed midway, but after {through_the_dead}");
    upload.wait().await.ok();
    assert!(fs::read(&uploaded).unwrap() == content, "the upload differs");

    let part = &content[..LENGTH / 8];
    shell.write("original", part);
    for (flags, copied) in [("", fetched), ("-p 4 ", parallel)] {
        start(client, &shell, &copy, &format!("{flags}ftp://127.0.0.1:2811{original} file://{copied}"))
            .wait()
            .await
            .ok();
        assert!(fs::read(&copied).unwrap() == part, "{copied} differs");
    }
    assert_eq!([client.dropped(), server.dropped()], [0, 0], "something tried a way around the tunnel");
}
