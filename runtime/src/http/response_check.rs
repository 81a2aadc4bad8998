//! Rejects the responses that hyper would send with invalid framing.

use super::body::Body;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Response, StatusCode, Version};
use http_body::Body as _;

/// Checks the response to a request of that `method` and `version`, and removes a body that must not be sent. Returns the
/// declared length of a body whose own length is unknown.
#[inline]
pub(super) fn check_response(
    response: &mut Response<Body>,
    method: &Method,
    version: Version,
) -> Result<Option<u64>, String> {
    let status = response.status();
    if status.is_informational() && (status != StatusCode::SWITCHING_PROTOCOLS || version == Version::HTTP_2) {
        return Err(format!("its status, {status}, is not final in {version:?}"));
    }
    if status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        *response.body_mut() = Body::empty();
        return Ok(None);
    }
    let mut values = response.headers().get_all(CONTENT_LENGTH).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let Some(declared_length) = parse_length(value) else {
        return Err(format!("its `Content-Length`, {value:?}, is not a number"));
    };
    if let Some(other_value) = values.find(|other_value| *other_value != value) {
        return Err(format!("its `Content-Length` is both {value:?} and {other_value:?}"));
    }
    if response.headers().contains_key(TRANSFER_ENCODING) {
        return Err("it has both `Content-Length` and `Transfer-Encoding`".to_owned());
    }
    if method == Method::HEAD {
        *response.body_mut() = Body::empty();
        return Ok(None);
    }
    match response.body().size_hint().exact() {
        None => Ok(Some(declared_length)),
        Some(length) if length == declared_length => Ok(None),
        Some(length) => Err(format!("its `Content-Length` is {declared_length}, but its body has {length} bytes")),
    }
}

fn parse_length(value: &HeaderValue) -> Option<u64> {
    // `parse` accepts a sign.
    value.to_str().ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}
