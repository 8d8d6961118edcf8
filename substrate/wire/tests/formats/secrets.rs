use proptest::prelude::*;
use tidings_wire::admin::ArchiveOptions;

use crate::seeded;

#[test]
fn an_archives_url_keeps_what_tells_databases_apart() {
    for (url, shown) in [
        ("postgres://ann:pw@db:5432/alarms?sslmode=require", "postgres://ann@db:5432/alarms"),
        ("postgres://db/alarms", "postgres://db/alarms"),
        ("sqlite:///var/a@b.db?mode=rwc", "sqlite:///var/a@b.db"),
        ("sqlite:alarms.db", "sqlite:alarms.db"),
        ("", ""),
    ] {
        let options = ArchiveOptions::new(url).column("site", "/a/@site");
        assert_eq!(options.without_secrets(), ArchiveOptions::new(shown).column("site", "/a/@site"));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    /// Only the password has capitals.
    #[test]
    fn no_part_of_a_password_is_shown_even_if_it_is_not_escaped(password in "[A-Z][A-Z@:/?&=#%]{0,8}", form in 0..3usize) {
        let urls = [
            format!("postgres://ann:{password}@db/alarms"),
            format!("postgres://db/alarms?password={password}"),
            format!("postgres://ann@db:5432/alarms?sslmode=require&password={password}"),
        ];
        let options = ArchiveOptions::new(&urls[form]);
        for shown in [options.without_secrets().url, format!("{options:?}").replace("ArchiveOptions", "")] {
            prop_assert!(!shown.contains(char::is_uppercase), "{shown}");
        }
    }
}
