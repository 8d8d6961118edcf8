//! Handshakes between a connector and an acceptor, over loopback.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::io::{self, ErrorKind};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use tidings_transport::stream::ReadBuffer;
use tidings_transport::tls::{Acceptor, Certificate};
use tidings_transport::{Connector, Link, Standing};
use tidings_trust::{Anchor, BROKER_NAME, Identity};
use tidings_wire::frame::Frame;
use tidings_wire::packet::Packet;
use tidings_wire::{Code, Refusal};

struct Cloud {
    authority: CertifiedIssuer<'static, KeyPair>,
    anchor: Anchor,
}

impl Cloud {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { anchor: Anchor { authority: authority.pem(), ..Anchor::default() }, authority }
    }

    fn identity(&self) -> Identity {
        Identity::generate("somebody", self.anchor.clone())
    }

    fn issue(&self, identity: &Identity, adjust: impl FnOnce(&mut CertificateParams)) -> Certificate {
        let mut params = CertificateParams::new([BROKER_NAME.to_owned(), "127.0.0.1".to_owned()]).unwrap();
        adjust(&mut params);
        let issued = params.signed_by(&KeyPair::try_from(&identity.pkcs8()[..]).unwrap(), &self.authority).unwrap();
        Certificate::issued(&issued.pem(), identity).unwrap()
    }

    fn broker(&self, adjust: impl FnOnce(&mut CertificateParams)) -> Acceptor {
        Acceptor::new(&self.anchor, &self.issue(&self.identity(), adjust), None).unwrap()
    }

    fn client(&self) -> Connector {
        Connector::new(&self.identity()).unwrap()
    }
}

type Outcome = io::Result<Box<dyn Link>>;

/// The caller's end and the other. `url` has PORT in place of the port.
async fn meet(connector: &Connector, acceptor: &Acceptor, url: &str) -> (Outcome, tokio::task::JoinHandle<Outcome>) {
    let listener = tidings_transport::tcp::listen(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = url.replace("PORT", &listener.local_addr().unwrap().port().to_string()).parse().unwrap();
    let acceptor = acceptor.clone();
    let accepting = tokio::spawn(async move { acceptor.accept(listener.accept().await?.0).await });
    (connector.connect(&endpoint).await, accepting)
}

const PLAIN: &str = "tcp://127.0.0.1:PORT";

async fn denial(connector: &Connector, acceptor: &Acceptor, url: &str) -> String {
    let error = meet(connector, acceptor, url).await.0.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    error.to_string()
}

async fn close_of(link: Box<dyn Link>) -> Refusal {
    let ((mut source, mut sink), mut input) = (link.split(), ReadBuffer::default());
    sink.send(b"\x01\0\0\0?").await.unwrap();
    while source.receive(&mut input).await.unwrap() {}
    match Packet::decode(Frame::take(&mut input.unread()).unwrap().unwrap().payload).unwrap() {
        Packet::Close(refusal) => refusal,
        other => panic!("{other:?}"),
    }
}

fn expired(params: &mut CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 2, 3);
}

#[tokio::test]
async fn both_sides_learn_the_others_key_and_bytes_arrive_whole() {
    let cloud = Cloud::new();
    let (client, broker) = (cloud.identity(), cloud.identity());
    let acceptor = Acceptor::new(&cloud.anchor, &cloud.issue(&broker, |_| ()), None).unwrap();
    let (near, far) = meet(&Connector::new(&client).unwrap(), &acceptor, PLAIN).await;
    let (near, far) = (near.unwrap(), far.await.unwrap().unwrap());
    assert_eq!((near.peer().key, near.peer().standing), (Some(broker.key()), Standing::Certified));
    assert_eq!((far.peer().key, far.peer().standing), (Some(client.key()), Standing::None));

    let sent: Vec<u8> = (0..1_000_003_u32).flat_map(u32::to_le_bytes).collect();
    let ((_source, mut sink), (mut source, _sink), mut input) = (near.split(), far.split(), ReadBuffer::default());
    let sending = async {
        sink.send(&sent).await.unwrap();
        sink.close().await.unwrap();
    };
    tokio::join!(sending, async { while source.receive(&mut input).await.unwrap() {} });
    assert!(input.unread() == sent);
}

#[tokio::test]
async fn only_a_timely_certificate_of_the_clouds_own_authority_makes_a_caller_a_broker() {
    let (cloud, other) = (Cloud::new(), Cloud::new());
    let (caller, acceptor) = (cloud.identity(), cloud.broker(|_| ()));
    let standing = async |certificate| {
        let (_near, far) = meet(&Connector::certified(&cloud.anchor, &certificate).unwrap(), &acceptor, PLAIN).await;
        far.await.unwrap().unwrap().peer().standing
    };
    assert_eq!(standing(cloud.issue(&caller, |_| ())).await, Standing::Certified);
    assert_eq!(standing(other.issue(&caller, |_| ())).await, Standing::None);
    let of_a_center = cloud.issue(&caller, |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    assert_eq!(standing(of_a_center).await, Standing::None);
    let late = standing(cloud.issue(&caller, expired)).await;
    assert!(matches!(&late, Standing::Untimely(cause) if cause.contains("expired at 2001-02-03")), "{late:?}");
}

#[tokio::test]
async fn a_caller_is_told_why_it_cannot_trust_a_broker() {
    let cloud = Cloud::new();
    let early = cloud.broker(|params| params.not_before = rcgen::date_time_ymd(3001, 1, 1));
    let without_kmc = Acceptor::anonymous(&cloud.issue(&cloud.identity(), |_| ())).unwrap();
    for (broker, cause) in [
        (Cloud::new().broker(|_| ()), "of another cloud"),
        (cloud.broker(expired), "expired at 2001-02-03"),
        (early, "set that clock"),
        (without_kmc, "no key management center"),
    ] {
        let said = denial(&cloud.client(), &broker, PLAIN).await;
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_shown_from_the_next_handshake_on() {
    let cloud = Cloud::new();
    let certificate = cloud.issue(&cloud.identity(), expired);
    let acceptor = Acceptor::new(&cloud.anchor, &certificate, None).unwrap();
    assert!(denial(&cloud.client(), &acceptor, PLAIN).await.contains("expired"));
    certificate.replace(&cloud.issue(&cloud.identity(), |_| ()));
    assert!(meet(&cloud.client(), &acceptor, PLAIN).await.0.is_ok());
}

#[tokio::test]
async fn without_an_identity_the_host_is_checked_and_a_cloud_lets_nobody_in() {
    let (cloud, folder, nobody) = (Cloud::new(), tempfile::tempdir().unwrap(), Connector::default());
    let (ours, theirs) = (folder.path().join("ours.pem"), folder.path().join("theirs.pem"));
    std::fs::write(&ours, &cloud.anchor.authority).unwrap();
    std::fs::write(&theirs, Cloud::new().anchor.authority).unwrap();
    let url = |host: &str, file: &std::path::Path| format!("tls://{host}:PORT?ca={}", file.display());

    let open = Acceptor::anonymous(&cloud.issue(&cloud.identity(), |_| ())).unwrap();
    let (near, far) = meet(&nobody, &open, &url("127.0.0.1", &ours)).await;
    assert_eq!((near.unwrap().peer().key, far.await.unwrap().unwrap().peer().key), (None, None));
    assert!(denial(&nobody, &open, &url("127.0.0.1", &theirs)).await.contains("?ca=FILE"));
    assert!(denial(&nobody, &open, &url("localhost", &ours)).await.contains("not valid for name"));
    assert!(close_of(meet(&nobody, &open, PLAIN).await.0.unwrap()).await.message.contains("tls://"));

    for url in [PLAIN.to_owned(), url("127.0.0.1", &ours)] {
        let (near, far) = meet(&nobody, &cloud.broker(|_| ()), &url).await;
        let refusal = close_of(near.unwrap()).await;
        assert!(refusal.code == Code::Denied && refusal.message.contains("--identity"), "{refusal}");
        assert!(far.await.unwrap().is_err());
    }
}

#[test]
fn a_pair_that_is_cut_short_or_does_not_match_is_refused_without_quoting_the_key() {
    let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    let (chain, key) = (cert.pem(), signing_key.serialize_pem());
    let fault =
        |chain: &str, key: &str| Certificate::from_pem(chain.as_bytes(), key.as_bytes()).unwrap_err().to_string();
    Certificate::from_pem(chain.as_bytes(), key.as_bytes()).unwrap();
    assert!(fault(&chain, &KeyPair::generate().unwrap().serialize_pem()).contains("not that of"));
    for length in 0..key.len() - 10 {
        assert_eq!(fault(&chain, &key[..length]), "the key is not in PEM form, is cut short, or has a passphrase");
    }
    assert!((0..chain.len() - 10).all(|length| fault(&chain[..length], &key).contains("cut short")));
}
