//! What the API server was asked, from its audit log.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use serde_json::Value;

/// The requests answered since a point in time. A watch appears when it starts and again when it ends.
#[derive(Clone, Debug)]
pub struct AuditLog {
    pub(crate) path: PathBuf,
    pub(crate) offset: u64,
    pub(crate) user: Option<String>,
    pub(crate) has_leases: bool,
}

/// One request. Fields that do not apply are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEvent {
    pub user: String,
    pub user_agent: String,
    pub verb: String,
    pub uri: String,
    pub namespace: String,
    /// The plural, such as `secrets`.
    pub resource: String,
    pub subresource: String,
    pub name: String,
    pub code: u64,
    pub received: jiff::Timestamp,
}

impl AuditEvent {
    /// Whether it asked for a change, successfully or not.
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection")
    }

    fn parse(line: &str) -> Option<Self> {
        let event: Value = serde_json::from_str(line).ok()?;
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        Some(Self {
            user: text("/user/username"),
            user_agent: text("/userAgent"),
            verb: text("/verb"),
            uri: text("/requestURI"),
            namespace: text("/objectRef/namespace"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            name: text("/objectRef/name"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
            received: text("/requestReceivedTimestamp").parse().ok()?,
        })
    }
}

impl AuditLog {
    /// Leaves out all that has been logged so far.
    pub fn from_now(self) -> Self {
        Self { offset: std::fs::metadata(&self.path).map_or(0, |file| file.len()), ..self }
    }

    /// Keeps only one user's requests.
    pub fn by_user(self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// A leader renews its Lease even while it is idle.
    pub fn without_leases(self) -> Self {
        Self { has_leases: false, ..self }
    }

    pub fn events(&self) -> Vec<AuditEvent> {
        let mut events = self.events_mentioning(self.user.as_deref().unwrap_or_default());
        events.retain(|event| self.has_leases || event.resource != "leases");
        events
    }

    /// The requests that RBAC refused, as opposed to admission.
    pub fn refusals(&self) -> Vec<AuditEvent> {
        self.events_mentioning(r#""authorization.k8s.io/decision":"forbid""#)
    }

    /// Most lines are other tests', and searching is far cheaper than parsing.
    fn events_mentioning(&self, text: &str) -> Vec<AuditEvent> {
        let mut file = File::open(&self.path).unwrap();
        file.seek(SeekFrom::Start(self.offset)).unwrap();
        BufReader::new(file)
            .lines()
            .map_while(Result::ok)
            .filter(|line| line.contains(text))
            .filter_map(|line| AuditEvent::parse(&line))
            .filter(|event| self.user.as_ref().is_none_or(|user| event.user == *user))
            .collect()
    }

    pub fn writes(&self) -> Vec<AuditEvent> {
        self.events().into_iter().filter(AuditEvent::is_write).collect()
    }

    /// The writes to one resource, such as `secrets`, and its subresources in one namespace.
    pub fn writes_to(&self, namespace: &str, resource: &str) -> Vec<AuditEvent> {
        self.writes().into_iter().filter(|e| e.namespace == namespace && e.resource == resource).collect()
    }
}
