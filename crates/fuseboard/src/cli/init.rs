use super::Exit;
use crate::config::STARTER;
use anyhow::Context;
use std::{fs::File, io::Write, path::Path};

pub fn run(path: &Path) -> Result<(), Exit> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(STARTER.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display())).map_err(Exit::BadInput)?;
    say!("Wrote {}. Put in your own upstreams, then run `fuseboard serve`.", path.display());
    Ok(())
}
