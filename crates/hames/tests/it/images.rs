//! No picture can fail every later turn.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_testkit::{Answer, Received};
use serde_json::json;

use crate::harness::*;

pub fn png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image::GrayImage::new(width, height).write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

/// The media type and width of each picture sent.
fn pictures(request: &Received) -> Vec<(String, u32)> {
    let parts = request.messages().iter().flat_map(|message| message["content"].as_array()).flatten();
    let urls = parts
        .filter_map(|part| part["image_url"]["url"].as_str()?.strip_prefix("data:")?.split_once(";base64,"));
    urls.map(|(kind, data)| {
        (kind.into(), image::load_from_memory(&BASE64_STANDARD.decode(data).unwrap()).unwrap().width())
    })
    .collect()
}

#[test]
fn a_huge_picture_is_shrunk_a_mislabelled_one_is_sent_as_what_it_is_and_a_corrupt_one_is_named() {
    let world = World::new();
    world.write("wide.png", png(9000, 30));
    world.write("really-png.jpg", png(5, 5));
    world.write("corrupt.png", &png(50, 50)[..60]);
    let read = |path| json!({"path": path});
    world.model.will([Answer::call("read", read("really-png.jpg")).and("read", read("corrupt.png"))]);
    world.exec(&["--image", "wide.png", "look"]).ok();
    assert_eq!(pictures(&world.model.last()), [("image/png".into(), 2000), ("image/png".into(), 5)]);
    assert_has(&world.model.last().results()[1], &["corrupt.png cannot be read"]);
    assert!(!world.log().contains("base64"));

    world.exec(&["--image", "corrupt.png", "look"]).fails(2, "corrupt.png cannot be read");
    assert_eq!(world.session_ids().len(), 1);
}

#[test]
fn a_refused_picture_becomes_a_note_that_names_it_and_accepted_ones_stay() {
    let world = World::new();
    world.write("good.png", png(5, 5));
    world.write("bad.png", png(6, 6));
    let mut first = Some(Answer::call("read", json!({"path": "bad.png"})));
    world.model.answer_with(move |request| match pictures(request).iter().any(|(_, width)| *width == 6) {
        true => Answer::error(400, "bad request"),
        false => first.take().unwrap_or(Answer::text("done")),
    });
    world.exec(&["--image", "good.png", "look"]).ok();
    world.exec(&["--continue"]).ok();
    assert_eq!((pictures(&world.model.last()).len(), world.model.requests().len()), (1, 4));
    assert_has(&world.model.last().results()[0], &["image bad.png left out"]);
    assert_has(world.events("history.repaired")[0]["cause"].as_str().unwrap(), &["bad request"]);
}

#[test]
fn a_model_without_vision_gets_a_note_in_place_of_each_picture() {
    let world = World::new();
    world.write("a.png", png(5, 5));
    world.exec(&["--image", "a.png", "look"]).ok();
    world.exec(&["--continue", "--model", "blind", "--set", "parts.model.vision=false"]).ok();
    assert_has(&world.model.last().texts("user")[0], &["image a.png left out"]);

    world.model.answer_with(|request| {
        if pictures(request).is_empty() {
            Answer::text("done")
        } else {
            Answer::error(500, "image input is not supported")
        }
    });
    world.exec(&["--continue", "--model", "blind-too"]).ok();
    assert_has(&world.model.last().texts("user")[0], &["image a.png left out"]);
}
