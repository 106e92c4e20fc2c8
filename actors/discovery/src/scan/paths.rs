//! Device nodes and token directories that match a `devicePath` glob.

use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use glob::{MatchOptions, Pattern};
use hsm_proto::discovery::{Attachment, FoundToken, Report};

use super::explicit;

pub(super) fn scan(root: &Path, pattern: &str, found: &mut Report) {
    if !pattern.starts_with('/') {
        return found.problems.push(format!("devicePath {pattern:?} must start with /"));
    }
    let rooted =
        Pattern::escape(root.to_string_lossy().trim_end_matches('/')) + pattern.trim_end_matches('/');
    // A token can be copied in under a dotted name, and renamed once it is whole.
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let matches = match glob::glob_with(&rooted, options) {
        Ok(matches) => matches,
        Err(error) => {
            return found.problems.push(format!("devicePath {pattern:?} is no glob: {}", error.msg));
        }
    };
    for entry in matches {
        match entry.map_err(|error| error.to_string()).and_then(|path| inspect(root, &path)) {
            Ok(token) => found.tokens.extend(token),
            Err(problem) => found.problems.push(problem),
        }
    }
}

fn inspect(root: &Path, seen_at: &Path) -> Result<Option<FoundToken>, String> {
    let on_node = Path::new("/").join(seen_at.strip_prefix(root).unwrap_or(seen_at));
    let passed_over = |cause: &str| format!("passed over {}: {cause}", on_node.display());
    let (Some(path), Some(serial)) = (on_node.to_str(), on_node.file_name().and_then(|name| name.to_str()))
    else {
        return Err(passed_over("its name cannot be a serial"));
    };
    let metadata = match std::fs::metadata(seen_at) {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(passed_over(&error.to_string())),
    };
    let kind = metadata.file_type();
    let path = path.to_owned();
    let attachment = if serial == "lost+found" {
        return Ok(None);
    } else if kind.is_dir() {
        Attachment::Directory { path, inode: metadata.ino() }
    } else if kind.is_char_device() || kind.is_block_device() {
        Attachment::DeviceNode { path, number: metadata.rdev() }
    } else {
        return Err(passed_over("it is neither a directory nor a device node"));
    };
    Ok(Some(explicit(serial, attachment, "path")))
}
