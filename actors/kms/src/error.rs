//! What can go wrong with a keyring. Each message says what to do.

use std::path::PathBuf;

use hsm_agent::{TokenError, hardware::LoginError};
use hsm_proto::RandomError;
use hsm_secrets::{backup::BackupError, import::ImportError};

#[derive(Debug, thiserror::Error)]
pub enum KmsError {
    #[error(transparent)]
    Token(TokenError),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error(transparent)]
    Random(#[from] RandomError),
    #[error(transparent)]
    AgeKey(#[from] BackupError),
    #[error(transparent)]
    Read(#[from] ImportError),
    #[error("{0}")]
    Pin(String),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("{} exists, and a keyring is never replaced: etcd may need its keys. To add this machine, run `kms add-member`", .0.display())]
    Exists(PathBuf),
    #[error("{} is not a whole keyring (line {}); copy it from another node, or rebuild it with `kms recover --snapshot`", .0.display(), .1)]
    Malformed(PathBuf, usize),
    #[error("the keyring has format {0}, which this release does not know; upgrade hsm-operator")]
    Newer(u32),
    #[error(
        "the keyring has been edited or damaged; copy it from another node, or rebuild it with `kms recover --snapshot`"
    )]
    Tampered,
    #[error(
        "the keyring is older than the one that this node has served, or lacks one of its keys; put the newest copy back. \
         If two nodes began a rotation at once, run `kms rotate` here, which keeps the keys of both. The one that was \
         served is {}",
        .0.display()
    )]
    Outdated(PathBuf),
    #[error("the keyring is older than the one that this node has served; put the newest copy back")]
    Behind,
    #[error(
        "give --recovery-recipient an age public key: without one, a dead board would take every Secret with it. \
         `age-keygen -o recovery.txt` makes one; keep that file off this cluster"
    )]
    NoRecoveryKey,
    #[error("a keyring takes at most {0} recovery keys")]
    TooManyRecoveryKeys(usize),
    #[error("cannot wrap a key to these recipients: {0}")]
    Wrap(String),
    #[error("--identity is none of the keyring's recovery keys; `kms status` lists their public halves")]
    NotRecoveryKey,
    #[error(
        "the token with serial {0} is not a member of this keyring; attach one that is, or run `kms add-member`. If it was \
         one, and has been cleared or initialised since, run `kms recover`"
    )]
    NotAMember(String),
    #[error(
        "this machine has been removed from the keyring, or has joined it anew; in that case, restart the plugin"
    )]
    Removed,
    #[error("the keyring has no member {0:?}; `kms status` lists them")]
    NoSuchMember(String),
    #[error(
        "the keyring has the member {0} already; for another API server on the same token, give another --name"
    )]
    IsMember(String),
    #[error("a member's name has 1 to 253 letters, digits, dots, dashes and underscores")]
    Name,
    #[error(
        "no node has asked to join with the code {0:?}; copy the keyring here from the node that ran `kms add-member`"
    )]
    NotJoining(String),
    #[error("{0} is the last member, and the API server could not start without one; add another first")]
    LastMember(String),
    #[error(
        "an agent, or another process, holds the token, and the plugin cannot share it: the API server would wait for a \
         pod. Give the plugin the node's TPM, or a token of its own"
    )]
    InUse,
    #[error(
        "the token holds a store of secrets, and the plugin cannot share it: while its agent has it, the API server could \
         not start. Give the plugin the node's TPM, or a token of its own"
    )]
    HoldsStore,
    #[error("{} holds no key that --identity opens; give a snapshot that is not compressed, and the recovery key of its time", .0.display())]
    NothingInSnapshot(PathBuf),
}

impl From<TokenError> for KmsError {
    fn from(error: TokenError) -> Self {
        if error == TokenError::InUse { Self::InUse } else { Self::Token(error) }
    }
}

impl KmsError {
    pub(crate) fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}
