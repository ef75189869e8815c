//! Makes any picture safe to send: one that a provider refuses would fail every later request.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult};

/// Providers refuse or shrink anything with a longer side.
const MAX_SIDE: u32 = 2000;
/// In base64 this stays under the 5 MB that providers allow for one picture.
const MAX_BYTES: usize = 3_500_000;

/// The bytes to send and their media type. The format is read from the bytes, never from a name.
pub(crate) fn prepare(bytes: Vec<u8>) -> ImageResult<(Vec<u8>, &'static str)> {
    let format = image::guess_format(&bytes)?;
    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    // Decoding in full is the only proof that the file is whole.
    let mut picture = DynamicImage::from_decoder(decoder)?;
    let oversized = picture.width().max(picture.height()) > MAX_SIDE;
    if !oversized && bytes.len() <= MAX_BYTES && matches!(format, ImageFormat::Png | ImageFormat::Jpeg) {
        return Ok((bytes, format.to_mime_type()));
    }
    if oversized {
        picture = picture.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    picture.apply_orientation(orientation);
    let encode = |picture: &DynamicImage, format: ImageFormat| {
        let mut bytes = Cursor::new(Vec::new());
        picture.write_to(&mut bytes, format).map(|()| (bytes.into_inner(), format.to_mime_type()))
    };
    let lossless = (format != ImageFormat::Jpeg).then(|| encode(&picture, ImageFormat::Png)).transpose()?;
    match lossless.filter(|(bytes, _)| bytes.len() <= MAX_BYTES) {
        Some(png) => Ok(png),
        None => encode(&picture.into_rgb8().into(), ImageFormat::Jpeg),
    }
}
