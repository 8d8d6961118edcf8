//! A source's message that Tidings refuses, in a form that it will take.

use tidings_wire::{HeaderBlock, Refusal, Value};

use crate::parcel::Parcel;

/// Bytes of the message's own headers that are kept. They may be why it was refused.
const HEADER_ROOM: usize = 32 << 10;
const LONGEST_DETAIL: usize = 1024;

/// One dead letter, or several if the body is larger than `largest_body`. None has a content type, by which it would be
/// refused again, or an expiry.
pub(crate) fn of(parcel: &Parcel, path: &str, bridge: &str, refusal: &Refusal, largest_body: usize) -> Vec<Parcel> {
    let cut = |text: &str| text[..text.floor_char_boundary(LONGEST_DETAIL)].to_owned();
    let mut headers = HeaderBlock::default();
    headers.push("dead-reason", "refused");
    headers.push("dead-detail", &cut(&refusal.message));
    headers.push("dead-bridge", bridge);
    headers.push("dead-source", &cut(&parcel.name));
    headers.push("dead-path", &cut(path));
    parcel.content_type.iter().for_each(|it| headers.push("dead-content-type", &cut(it)));
    let mut room = HEADER_ROOM;
    for (name, value) in parcel.headers.headers() {
        match room.checked_sub(name.len() + value.to_string().len() + 16) {
            Some(left) => room = left,
            None => continue,
        }
        headers.push(name, value);
    }

    let parts = parcel.body.len().div_ceil(largest_body.max(1)).max(1);
    let letter = |part: usize| {
        let mut letter = Parcel {
            id: parcel.id.as_deref().map(cut),
            trail: parcel.trail.clone(),
            body: parcel.body.slice(part * largest_body..parcel.body.len().min((part + 1) * largest_body)),
            headers: headers.clone(),
            time: parcel.time,
            ..Parcel::default()
        };
        if parts > 1 {
            let label = format!("{}/{parts}", part + 1);
            letter.headers.push("dead-part", Value::Untyped(&label));
            letter.id = letter.id.map(|id| format!("{id}:{label}"));
        }
        letter
    };
    (0..parts).map(letter).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_too_large_is_kept_in_parts() {
        let mut parcel = Parcel { id: Some("7".to_owned()), body: "aaaaaaaab".into(), ..Parcel::default() };
        parcel.headers.push("huge", &"x".repeat(HEADER_ROOM));
        parcel.headers.push("small", 5);

        let letters = of(&parcel, "in", "feed", &Refusal::bad_request("too large"), 4);

        assert_eq!(letters.iter().map(|it| it.body.clone()).collect::<Vec<_>>(), ["aaaa", "aaaa", "b"]);
        assert_ne!(letters[0].id_at("dead", &parcel.trail), letters[1].id_at("dead", &parcel.trail));
        let headers = letters[2].headers.headers();
        assert_eq!(headers.get("dead-part"), Some(Value::Untyped("3/3")));
        assert_eq!((headers.get("huge"), headers.get("small")), (None, Some(Value::Integer(5))));
    }
}
