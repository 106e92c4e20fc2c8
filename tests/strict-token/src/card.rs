//! Data objects as a card holds them: a value file and a descriptor file, tied by a number.

use std::{fs, io};

use crate::files::Directory;

const PREFIX: &str = "strict.card-";

/// A data object as it is on the card, whatever any process has cached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataObject {
    pub label: String,
    pub application: String,
    /// `None` for what an interrupted destroy leaves.
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Descriptor {
    pub label: Vec<u8>,
    pub application: Vec<u8>,
    pub private: bool,
}

// Not JSON: every reload decodes every descriptor, and the crash tests reload thousands of times unoptimised.
impl Descriptor {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![u8::from(self.private)];
        for field in [&self.label, &self.application] {
            bytes.extend((field.len() as u32).to_le_bytes());
            bytes.extend(field);
        }
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (private, mut rest) = bytes.split_first()?;
        let mut field = || {
            let (length, tail) = rest.split_first_chunk()?;
            let (field, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = tail;
            Some(field.to_vec())
        };
        Some(Self { label: field()?, application: field()?, private: *private == 1 })
    }
}

pub(crate) struct Card<'a>(pub &'a Directory);

impl Card<'_> {
    fn value_file(&self, number: usize) -> std::path::PathBuf {
        self.0.path(format!("{PREFIX}value-{number}"))
    }

    fn descriptor_file(&self, number: usize) -> std::path::PathBuf {
        self.0.path(format!("{PREFIX}descriptor-{number}"))
    }

    /// The numbers in use, ascending. A value without a descriptor does not hold its number.
    pub fn numbers(&self) -> Vec<usize> {
        let prefix = format!("{PREFIX}descriptor-");
        let mut numbers: Vec<usize> = (fs::read_dir(&self.0.0).into_iter().flatten().flatten())
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok())
            .collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn free_number(taken: &[usize]) -> usize {
        taken.iter().enumerate().position(|(expected, number)| expected != *number).unwrap_or(taken.len())
    }

    pub fn list(&self) -> Vec<(usize, Descriptor)> {
        let described =
            |number| Some((number, Descriptor::decode(&fs::read(self.descriptor_file(number)).ok()?)?));
        self.numbers().into_iter().filter_map(described).collect()
    }

    pub fn bytes_used(&self, numbers: &[usize]) -> usize {
        let files =
            numbers.iter().flat_map(|number| [self.value_file(*number), self.descriptor_file(*number)]);
        files.filter_map(|file| fs::metadata(file).ok()).map(|file| file.len() as usize).sum()
    }

    pub fn value(&self, number: usize) -> io::Result<Vec<u8>> {
        fs::read(self.value_file(number))
    }

    pub fn write_value(&self, number: usize, value: &[u8]) -> io::Result<()> {
        fs::write(self.value_file(number), value)
    }

    pub fn write_descriptor(&self, number: usize, descriptor: &Descriptor) -> io::Result<()> {
        fs::write(self.descriptor_file(number), descriptor.encode())
    }

    pub fn delete_value(&self, number: usize) -> io::Result<()> {
        fs::remove_file(self.value_file(number))
    }

    pub fn delete_descriptor(&self, number: usize) -> io::Result<()> {
        fs::remove_file(self.descriptor_file(number))
    }
}
