//! The head of an answer, and where its body ends (RFC 9112, sections 6.3, 7.1 and 9.3).

use super::{Broken, LONGEST_HEAD};
use crate::headers::is_hop_by_hop;
use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, header, response::Parts};
use httparse::{Header, ParserConfig, Status};
use hyper::ext::ReasonPhrase;
use std::mem::MaybeUninit;

const MOST_HEADERS: usize = 100;
/// For those that the board adds.
const SPARE_HEADERS: usize = 3;
const NOT_HTTP: Broken = Broken::Malformed("the answer is not valid HTTP/1.1");

pub(super) struct Head {
    pub(super) parts: Parts,
    pub(super) framing: Framing,
    pub(super) keeps_alive: bool,
}

/// What comes next in a body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    Length(u64),
    UntilClosed,
    ChunkSize,
    /// The rest of one, and then its line break.
    Chunk(u64),
    /// With the bytes of them so far.
    Trailers(usize),
}

impl Head {
    pub(super) fn is_interim(&self) -> bool {
        self.parts.status.is_informational() && self.parts.status != StatusCode::SWITCHING_PROTOCOLS
    }
}

/// `None` if more of it is to come.
pub(super) fn take(unread: &mut BytesMut, method: &Method) -> Result<Option<Head>, Broken> {
    let mut room = [MaybeUninit::uninit(); MOST_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    match ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, unread, &mut room)
    {
        Ok(Status::Complete(length)) => {
            let head = read(&parsed, &unread[..length], method).ok_or(NOT_HTTP)?;
            unread.advance(length);
            Ok(Some(head))
        }
        Ok(Status::Partial) if unread.len() <= LONGEST_HEAD => Ok(None),
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            Err(Broken::Malformed("the answer's head is over 400 KiB or 100 headers"))
        }
        Err(_) => Err(NOT_HTTP),
    }
}

fn read(parsed: &httparse::Response, text: &[u8], method: &Method) -> Option<Head> {
    let mut parts = Response::new(()).into_parts().0;
    parts.status = StatusCode::from_u16(parsed.code?).ok()?;
    if let Some(reason) = parsed.reason.filter(|&it| Some(it) != parts.status.canonical_reason()) {
        parts.extensions.insert(ReasonPhrase::try_from(reason.as_bytes()).ok()?);
    }
    let (headers, copy) = (&mut parts.headers, Bytes::copy_from_slice(text));
    headers.reserve(parsed.headers.len() + SPARE_HEADERS);
    let is_old = parsed.version == Some(0);
    let (mut length, mut coding, mut listed) = (None, None, Vec::new());
    let (mut keeps_alive, mut closes) = (!is_old, false);
    for &Header { name, value } in &*parsed.headers {
        let name = HeaderName::from_bytes(name.as_bytes()).ok()?;
        let mut items = value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        match name {
            header::TRANSFER_ENCODING => coding = items.next_back(),
            header::CONNECTION => items.for_each(|item| match item {
                _ if item.eq_ignore_ascii_case(b"keep-alive") => keeps_alive = true,
                _ if item.eq_ignore_ascii_case(b"close") => closes = true,
                other => listed.extend(HeaderName::from_bytes(other)),
            }),
            header::CONTENT_LENGTH => {
                for stated in items.map(number) {
                    length = Some(length.unwrap_or(stated).filter(|&it| Some(it) == stated));
                }
            }
            _ if is_hop_by_hop(&name) => {}
            _ => {
                let start = value.as_ptr().addr().saturating_sub(text.as_ptr().addr());
                let value = if value.is_empty() {
                    Bytes::new()
                } else {
                    copy.slice(start..start + value.len())
                };
                headers.append(name, HeaderValue::from_maybe_shared(value).ok()?);
            }
        }
    }
    listed.into_iter().for_each(|name| _ = headers.remove(name));
    if let (None, Some(Some(length))) = (coding, length) {
        headers.insert(header::CONTENT_LENGTH, length.into());
    }
    let is_tunnel = parts.status == StatusCode::SWITCHING_PROTOCOLS
        || method == Method::CONNECT && parts.status.is_success();
    let has_no_body =
        matches!(parts.status.as_u16(), 100..200 | 204 | 304) || method == Method::HEAD;
    let framing = match (coding, length) {
        _ if is_tunnel || has_no_body => Framing::Length(0),
        (Some(_), _) if is_old => return None,
        (Some(coding), _) if coding.eq_ignore_ascii_case(b"chunked") => Framing::ChunkSize,
        (None, Some(length)) => Framing::Length(length?),
        _ => Framing::UntilClosed,
    };
    // With both, the sender and whoever passed it on may not agree on where it ends.
    closes |= is_tunnel || framing == Framing::UntilClosed || coding.is_some() && length.is_some();
    Some(Head { parts, framing, keeps_alive: keeps_alive && !closes })
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|it| !it.starts_with('+'))?.parse().ok()
}

impl Framing {
    /// What follows one of the lines around a body's chunks.
    pub(super) fn after(self, line: &[u8]) -> Result<Self, Broken> {
        const BROKEN: Broken = Broken::Malformed("the answer's chunks are broken");
        match (self, line) {
            (Self::Chunk(0), b"\r\n") => Ok(Self::ChunkSize),
            (Self::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) => Ok(Self::Trailers(0)),
                    Ok(Status::Complete((_, size))) => Ok(Self::Chunk(size)),
                    _ => Err(BROKEN),
                }
            }
            (Self::Trailers(_), b"\r\n") => Ok(Self::Length(0)),
            (Self::Trailers(seen @ ..LONGEST_HEAD), _) => Ok(Self::Trailers(seen + line.len())),
            _ => Err(BROKEN),
        }
    }
}
