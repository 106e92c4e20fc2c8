//! The root of the plugin's tree, and its socket.

mod grpc;
mod keyring;

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::{
        fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use hsm_supervisor::{Child, Inspector, Outcome, Tree};

pub use self::grpc::ask;
use crate::{Access, file::directory_of};

/// Runs until `shutdown`.
pub async fn run(
    keyring: PathBuf,
    access: Access,
    socket: PathBuf,
    shutdown: impl Future<Output = ()>,
) -> Outcome {
    let listener =
        bind(&socket).map_err(|error| format!("cannot listen on {}: {error}", socket.display()))?;
    let source = Arc::new(keyring::Source::new(keyring, access));
    let root = Child::group("kms", vec![keyring::child(source.clone()), grpc::child(listener, source)]);
    Ok(Tree::start(root, &Inspector::default()).await?.run_until(shutdown).await?)
}

/// Whoever reaches the socket can decrypt etcd, so it is private before it gets its name.
fn bind(path: &Path) -> io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|found| !found.file_type().is_socket()) {
        return Err(io::Error::other("a file is in the way; move it, or give another path"));
    }
    if UnixStream::connect(path).is_ok() {
        return Err(io::Error::other("another plugin is serving there; stop it first"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(directory_of(path))?;
    let mut private = tempfile::Builder::new();
    let private = private
        .prefix(".")
        .rand_bytes(4)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(directory_of(path))?;
    let draft = private.path().join("s");
    let listener = UnixListener::bind(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    fs::rename(draft, path)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
