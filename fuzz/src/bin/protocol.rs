//! Any message is taken or gets an error that can be read, and what is taken can be passed on unchanged on one line.
#![no_main]

use hames_protocol::methods::{AnswerParams, CreateParams, InputParams, StartParams};
use hames_protocol::wire::{self, Message};
use serde_json::{Value, from_str};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match wire::parse(input) {
        Err((id, error)) => {
            let answer = wire::parse(wire::response(&id, &Err(error)).as_bytes());
            assert!(matches!(answer, Ok(Message::Response { outcome: Err(_), .. })), "{answer:?}");
        }
        Ok(Message::Call { id, method, params }) if wire::check_depth(params.get()).is_ok() => {
            let text = params.get();
            let _ = (from_str::<CreateParams>(text), from_str::<StartParams>(text));
            let _ = (from_str::<InputParams>(text), from_str::<AnswerParams>(text));
            wire::read_notification(id, &method, &params).as_ref().map(wire::notification);
            let line = wire::request(1, &method, &params);
            let Ok(Message::Call { method: sent, params: given, .. }) = wire::parse(line.as_bytes()) else {
                panic!("{line} is no call")
            };
            assert!(!line.contains(['\n', '\r', '\u{2028}']));
            assert_eq!((sent, from_str::<Value>(given.get()).ok()), (method, from_str(text).ok()));
        }
        Ok(_) => {}
    }
});
