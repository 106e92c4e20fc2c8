//! Any bytes as a header, as a sealed page, and as a token's opened pages, split at `SEPARATOR`.

#![no_main]

use hsm_fuzz::{
    StoreId, TokenId, Value,
    format::{
        cipher::{Cipher, DataKey},
        header::Header,
        page::{Body, Item, assemble},
    },
    survey::{Found, survey},
};

const SEPARATOR: u8 = 0xfe;
const ROOM: usize = 700;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(header) = Header::decode(bytes) {
        assert_eq!(header.encode(), bytes);
    }
    let header = Header { token_id: TokenId([1; 16]), store_id: StoreId([2; 16]), key: None };
    for key in [None, DataKey::derive(header.token_id, &Value::new([3; 32]))] {
        assert!(Cipher::new(&header, key).open("label", bytes).is_err());
    }

    let pages = bytes.split(|byte| *byte == SEPARATOR).take(8).map(|page| Body::decode(page).ok());
    let found: Found = (0..).zip(pages).collect();
    for body in found.values().flatten() {
        let encoded = Body::encode(&body.items, body.mark.as_ref());
        assert_eq!(Body::decode(encoded.expose()).as_ref(), Ok(body));
        // The planner relies on these sizes to keep a page within the token's limit.
        let mark_len = body.mark.as_ref().map_or(0, |mark| mark.stored_len());
        assert!(encoded.len() <= body.items.iter().map(Item::stored_len).sum::<usize>() + mark_len);
    }

    let survey = survey(&found, true);
    assert!(survey.live.iter().all(|number| found[number].is_some() && !survey.lost.contains(number)));
    assert!(survey.lost.iter().chain(found.keys()).all(|number| *number < survey.next));

    let items: Vec<_> = found.into_values().flatten().flat_map(|body| body.items).collect();
    let pieces: Vec<_> = items.iter().flat_map(|item| item.clone().cut(ROOM)).collect();
    assert!(pieces.iter().all(|piece| piece.stored_len() <= ROOM));
    assert!(assemble(&items).keys().eq(assemble(&pieces).keys()));
});
