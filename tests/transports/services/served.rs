//! A broker that listens with one scheme only, so that its clients have nothing else to fall back on.

use std::net::Ipv4Addr;
use std::ops::Deref;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use tidings_client::{Client, Identity};
use tidings_network::{Host, Lan};
use tidings_transport::Endpoint;

use crate::harness::{Process, Shell, soon};

/// Where the broker runs: on a host of its own, or without network namespaces on loopback.
pub(super) struct Site(Option<Host>);

impl Site {
    pub(super) fn run(test: impl AsyncFnOnce(&Self)) {
        if tidings_network::obstacle().is_some() {
            return tokio::runtime::Runtime::new().unwrap().block_on(test(&Self(None)));
        }
        let lan = Lan::new(1);
        lan.switch().block_on(test(&Self(Some(lan.host(0).clone()))));
    }

    fn address(&self) -> Ipv4Addr {
        self.0.as_ref().map_or(Ipv4Addr::LOCALHOST, Host::v4)
    }

    fn launch(&self, shell: &Shell, line: &str) -> Process {
        self.0.as_ref().map_or_else(|| shell.launch(line), |host| host.within(|| shell.launch(line)))
    }
}

pub(super) struct Served<'a> {
    /// Every run so far, so that a failing test shows all their logs.
    runs: Vec<Process>,
    shell: Shell,
    site: &'a Site,
    /// Starts it again on the same port.
    line: String,
    url: String,
    admin: Option<Identity>,
}

impl<'a> Served<'a> {
    pub(super) async fn start(site: &'a Site, scheme: &str, has_kmc: bool) -> Self {
        let (mut shell, any_port) = (Shell::new(), format!("{scheme}://{}:0", site.address()));
        let needs_certificate = !has_kmc && any_port.parse::<Endpoint>().unwrap().is_tls();
        let flags = if has_kmc {
            "--kmc embedded"
        } else if needs_certificate {
            write_certificate(&shell, site.address());
            "--insecure --set tls.certificate=own.pem --set tls.key=own.key"
        } else {
            "--insecure"
        };
        let serve = |url: &str| format!("serve --data data {flags} --set limits.message_size=3MiB --listen {url}");
        let mut process = site.launch(&shell, &serve(&any_port));
        let announcement = process.printed("ready\n").await.lines();
        let listening = announcement[0].strip_prefix("listening ").unwrap();

        let mut url: Endpoint = listening.parse().unwrap();
        assert_eq!(url.scheme(), scheme);
        if needs_certificate {
            url = url.with_option("ca", shell.path("ca.pem").to_str().unwrap());
        }
        shell.export("TIDINGS_URL", &url.to_string());
        if has_kmc {
            shell.export("TIDINGS_IDENTITY", "data/admin.identity");
        }
        let admin = has_kmc.then(|| Identity::load(shell.path("data/admin.identity")).unwrap());
        Self { runs: vec![process], shell, site, line: serve(listening), url: url.to_string(), admin }
    }

    pub(super) async fn client(&self) -> Client {
        let builder = self.admin.clone().into_iter().fold(Client::builder(), |builder, it| builder.identity(it));
        soon(builder.connect(&self.url)).await.unwrap()
    }

    pub(super) async fn kill(&mut self) {
        let process = self.runs.last_mut().unwrap();
        process.signal(Signal::KILL);
        process.wait().await.exits(-1);
    }

    pub(super) async fn start_again(&mut self) {
        self.runs.push(self.site.launch(&self.shell, &self.line));
        self.runs.last_mut().unwrap().printed("ready\n").await;
    }
}

impl Deref for Served<'_> {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

fn write_certificate(shell: &Shell, address: Ipv4Addr) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let issued = CertificateParams::new([address.to_string()]).unwrap().signed_by(&key, &authority).unwrap();
    shell.write("ca.pem", authority.pem());
    shell.write("own.pem", issued.pem());
    shell.write("own.key", key.serialize_pem());
}
