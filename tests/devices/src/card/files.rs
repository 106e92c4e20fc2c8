//! A card's memory: files with ids of two bytes, of which the first is the kind.

pub const KEY: u8 = 0xcc;
pub const KEY_DESCRIPTOR: u8 = 0xc4;
pub const CERTIFICATE: u8 = 0xce;
pub const CERTIFICATE_DESCRIPTOR: u8 = 0xc8;
pub const VALUE: u8 = 0xcd;
pub const DESCRIPTOR: u8 = 0xc9;

pub type FileId = [u8; 2];

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub files: usize,
    pub file_bytes: usize,
    pub total_bytes: usize,
}

#[derive(Debug, Clone)]
pub struct Files {
    /// The oldest first. A Pico may list them in another order, on which nothing depends.
    all: Vec<(FileId, Vec<u8>)>,
    pub limits: Limits,
}

impl Files {
    pub fn new(limits: Limits) -> Self {
        Self { all: Vec::new(), limits }
    }

    pub fn ids(&self) -> impl Iterator<Item = FileId> {
        self.all.iter().map(|(id, _)| *id)
    }

    pub fn get(&self, wanted: FileId) -> Option<&[u8]> {
        self.all.iter().find(|(id, _)| *id == wanted).map(|(_, content)| &content[..])
    }

    /// Says whether there was room.
    pub fn put(&mut self, id: FileId, content: Vec<u8>) -> bool {
        let others = || self.all.iter().filter(|(other, _)| *other != id);
        let bytes = others().map(|(_, content)| content.len()).sum::<usize>() + content.len();
        let Limits { files, file_bytes, total_bytes } = self.limits;
        if others().count() >= files || content.len() > file_bytes || bytes > total_bytes {
            return false;
        }
        match self.all.iter_mut().find(|(other, _)| *other == id) {
            Some((_, old)) => *old = content,
            None => self.all.push((id, content)),
        }
        true
    }

    /// Says whether it was there.
    pub fn delete(&mut self, unwanted: FileId) -> bool {
        self.all.extract_if(.., |(id, _)| *id == unwanted).count() > 0
    }

    /// A Pico writes a file to its flash only once it has content.
    pub fn forget_empty(&mut self) {
        self.all.retain(|(_, content)| !content.is_empty());
    }
}
