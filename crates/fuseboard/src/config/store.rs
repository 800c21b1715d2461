use super::{field::place, file::File, reader::Reader, values::Text};
use fuseboard_core::fleet::link::Address;
use std::path::{Path, PathBuf};

pub enum StorePlan {
    Folder(PathBuf),
    /// The default folder, of a board that has neither events nor budgets to keep.
    FolderIfPossible(PathBuf),
    /// Its URL, which may hold a password.
    Redis(String),
    Memory,
}

impl StorePlan {
    pub fn folder(&self) -> Option<&Path> {
        if let Self::Folder(folder) | Self::FolderIfPossible(folder) = self {
            Some(folder)
        } else {
            None
        }
    }
}

pub fn read(reader: &mut Reader, file: &File, beside: &Path, is_needed: bool) -> StorePlan {
    let Some((at, Text(place))) = place(&file.store).zip(reader.get("store", &file.store)) else {
        let folder = beside.join("fuseboard-data");
        return if is_needed {
            StorePlan::Folder(folder)
        } else {
            StorePlan::FolderIfPossible(folder)
        };
    };
    // A URL with a slip in it must not pass for a folder's name.
    if place.contains("://") || place.starts_with("redis:") || place.starts_with("rediss:") {
        if let Err(problem) = Address::parse(place.trim()) {
            reader.error(at, format_args!("store: {problem}"));
        }
        return StorePlan::Redis(place.trim().into());
    } else if place.is_empty() {
        reader.error(at, "store: the path is empty");
    }
    StorePlan::Folder(beside.join(place))
}
