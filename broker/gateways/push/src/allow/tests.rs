//! No address here is ever dialled.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn list(entries: &[&str]) -> AllowList {
    AllowList(entries.iter().map(|entry| entry.parse().unwrap()).collect())
}

fn allows(entries: &[&str], url: &str) -> bool {
    url.parse().is_ok_and(|target| list(entries).permit(&target).is_ok())
}

fn dials(entries: &[&str], url: &str, address: &str) -> bool {
    list(entries).permit_address(&url.parse().unwrap(), address.parse().unwrap()).is_ok()
}

#[test]
fn nothing_is_allowed_at_first() {
    assert!(!allows(&[], "https://example.com/") && !allows(&[], "http://127.0.0.1:9000/"));
    assert!(!allows(&["10.0.0.0/8"], "http://10.0.0.1/"), "a range alone allows no URL");
}

#[test]
fn a_url_is_matched_by_its_parts() {
    let entry = ["https://hooks.example.com/team/a"];
    for url in [
        "https://hooks.example.com/team/a",
        "https://hooks.example.com/team/a/",
        "HTTPS://Hooks.Example.com.:443/team/%61/x?token=../..#part",
        "https://hooks.example.com/team/b/../a/x",
    ] {
        assert!(allows(&entry, url), "{url}");
    }
    for url in [
        "http://hooks.example.com/team/a",
        "https://hooks.example.com:8443/team/a",
        "https://hooks.example.com.other.example/team/a",
        "https://hooks.example.com@other.example/team/a",
        "https://other.example/hooks.example.com/team/a",
        "https://hooks.example.com/team",
        "https://hooks.example.com/team/ab",
        "https://hooks.example.com/team%2Fa",
        "https://hooks.example.com/team/a/../b",
        "https://hooks.example.com/team/a/%2e%2E/b",
        "https://hooks.example.com/team/a\\..\\b",
        "https://hooks.example.com/team/a/x%2f..%2f..%2fb",
        "https://hooks.example.com/team/a/%252e%252e/b",
        "https://hooks.example.com/team/a/..;/b",
        "https://hooks.example.com/team/a/%c0%ae%c0%ae/b",
    ] {
        assert!(!allows(&entry, url), "{url}");
    }
}

#[test]
fn a_wildcard_stands_for_whole_labels_or_any_port() {
    assert!(allows(&["https://*.example.com"], "https://a.b.example.com/x"));
    assert!(!allows(&["https://*.example.com"], "https://example.com/"));
    assert!(!allows(&["https://*.example.com"], "https://notexample.com/"));
    assert!(
        !allows(&["https://*"], "https://example.com:8443/") && allows(&["https://*:*"], "https://example.com:8443/")
    );
}

#[test]
fn neither_a_wildcard_nor_a_name_leads_inwards() {
    let entries = ["http://*:*", "http://hooks.example.com"];
    let inward = "127.0.0.1 10.1.2.3 172.31.0.1 192.168.1.1 100.64.0.1 169.254.169.254 168.63.129.16 0.0.0.0 224.0.0.1 :: ::1 \
                  fe80::1 fd00:ec2::254 fc00::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1:: 2001::1";
    for address in inward.split_whitespace() {
        assert!(!dials(&entries, "http://hooks.example.com/", address), "{address}");
    }
    for address in ["93.184.215.14", "172.32.0.1", "2606:2800:21f::1", "64:ff9b::5db8:d70e", "::ffff:93.184.215.14"] {
        assert!(dials(&entries, "http://hooks.example.com/", address), "{address}");
    }
    for host in ["127.1", "2130706433", "0x7f.0.0.1", "0251.0376.0251.0376", "[::ffff:7f00:1]", "0"] {
        assert!(!allows(&entries, &format!("http://{host}/")), "{host}");
    }
    assert!(!dials(&entries, "http://localhost/", "127.0.0.1"));
}

#[test]
fn an_address_that_an_admin_has_named_is_reached() {
    let url = "http://billing.internal:8080/in";
    assert!(dials(&[url, "10.1.0.0/16"], url, "10.1.2.3") && !dials(&[url, "10.1.0.0/16"], url, "10.2.0.1"));
    assert!(dials(&[url, "http://10.1.2.3:8080"], url, "10.1.2.3"));
    assert!(!dials(&[url, "http://10.1.2.3:9090"], url, "10.1.2.3"), "it was named for another port");
    assert!(
        allows(&["http://127.0.0.1:*"], "http://127.0.0.1:9000/") && allows(&["http://[::1]:9"], "http://[::1]:9/")
    );
    assert!(dials(&["http://localhost:9000"], "http://localhost:9000/", "::1"));
    assert!(!dials(&["http://localhost:9000"], "http://localhost:9000/", "10.0.0.1"));
}

#[test]
fn no_range_opens_a_metadata_service() {
    let url = "http://hooks.example.com/";
    for address in ["169.254.169.254", "100.100.100.200", "fd00:ec2::254", "fe80::1"] {
        assert!(!dials(&[url, "0.0.0.0/0", "::/0"], url, address), "{address}");
        assert!(dials(&[url, address], url, address), "{address}");
    }
}

#[test]
fn a_faulty_entry_is_refused_without_being_quoted() {
    let faulty = "example.com ftp://example.com https:// https://ada:hunter2@example.com https://a*.example.com \
                  https://example.*.com https://example.com/* https://example.com/?a=1 https://example.com:0 10.0.0.0/33";
    for entry in faulty.split_whitespace() {
        assert!(!entry.parse::<Destination>().expect_err(entry).message.contains("hunter2"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_normal_spelling_means_the_same(
        text in r"(https?://)?(\*|\*\.|\[::1\]|10\.0\.0\.1|::|[a-cA-C.é]{1,4}){1,2}(:\*|:80|:443|:7)?(/[a-c.%2e8 \\]{0,4}){0,3}"
    ) {
        if let Ok(destination) = text.parse::<Destination>() {
            prop_assert_eq!(destination.to_string().parse::<Destination>(), Ok(destination));
        }
    }

    #[test]
    fn what_is_allowed_is_sent_below_the_allowed_path(tail in r"(/|\\|\.|%2e|%2F|%25|;|a|hooks){0,8}") {
        let target: Target = format!("https://example.com/hooks{tail}").parse().unwrap();
        if list(&["https://example.com/hooks"]).permit(&target).is_ok() {
            let decoded = percent_encoding::percent_decode_str(target.path_and_query()).decode_utf8_lossy();
            let as_a_lax_server_reads_it = url::Url::parse(&format!("https://example.com{decoded}")).unwrap();
            prop_assert_eq!(as_a_lax_server_reads_it.path_segments().unwrap().next(), Some("hooks"));
        }
    }
}
