//! What the store needs of a logged-in token: a place for its pages, and something that holds their key.

use hsm_proto::Value;

use crate::{
    error::TokenError,
    format::{header::Point, label::PageNumber},
};

/// The token's objects as of the last listing, and of our own changes since.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// The distinct labels of data objects, sorted.
    pub labels: Vec<String>,
    /// Keys, certificates, and data objects without a label that is text.
    pub other_objects: usize,
    /// Those of `other_objects` whose label could not be read. They might be anything.
    pub unidentified: usize,
    /// Other programs' keys and certificates, by kind and label.
    pub strangers: Vec<String>,
    /// The token holds objects of ours that its module does not show.
    pub hides_ours: bool,
}

pub trait Medium: Pages + KeyHolder {}

impl<T: Pages + KeyHolder> Medium for T {}

/// Objects are named by label, as handles do not survive a reconnection; a label may repeat. An
/// error means that the call's effect is unknown.
pub trait Pages {
    fn listing(&self) -> Listing;

    /// The value of each object with this label; `None` if a token that still answers cannot read it.
    fn read(&mut self, label: &str) -> Result<Vec<Option<Value>>, TokenError>;

    /// Whether every object with this label has this `CKA_APPLICATION`.
    fn has_application(&mut self, _label: &str, _application: &[u8]) -> Result<bool, TokenError> {
        Ok(false)
    }

    /// Success proves nothing until `settle` and a `read`.
    fn create(&mut self, label: &str, value: &Value) -> Result<(), TokenError>;

    /// Destroys every object with this label; false if some would not go.
    fn destroy(&mut self, label: &str) -> Result<bool, TokenError>;

    /// Removes what is left under this label of an interrupted destroy, if it can prove that no value is.
    fn clear_leftover(&mut self, _label: &str) -> Result<bool, TokenError> {
        Ok(false)
    }

    /// Makes `read` show what the token really keeps of these objects. Gives the new listing, if that took one.
    fn settle(&mut self, created: &[(String, Value)]) -> Result<Option<Listing>, TokenError>;

    /// A load or a change is over. Whatever uses the token before the next `probe_for_write` is someone else.
    fn pause(&mut self) {}

    /// Drops every cache: finalises the module, initialises it, logs in and lists.
    fn reconnect(&mut self) -> Result<(), TokenError>;

    /// Fails unless the token answers, we are logged in, and it holds the objects that we know of.
    fn probe(&mut self) -> Result<(), TokenError>;

    /// As `probe`, but it need not go through the objects if it can tell otherwise that none has changed.
    fn probe_for_write(&mut self) -> Result<(), TokenError> {
        self.probe()
    }

    /// A commit with pages below this number was once complete, by a note that is kept apart from the pages.
    fn pages_reached(&self) -> PageNumber {
        0
    }

    /// A commit is complete, and `next` is above its pages.
    fn note_commit(&mut self, _next: PageNumber) {}
}

/// Holds a P-256 key that cannot be read out.
pub trait KeyHolder {
    fn generate_key(&mut self) -> Result<(), TokenError>;

    /// The ECDH result with each of our keys, of which there should be one.
    fn agree(&mut self, point: &Point) -> Result<Vec<Result<Value, TokenError>>, TokenError>;

    /// Destroys the key pair that `generate_key` made, unless there was a reconnection since.
    fn discard_key(&mut self) -> Result<(), TokenError>;
}
