//! The docs say what the binary does.

use crate::support::*;
use serde_json::Value;
use std::{fs, path::Path};

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)).unwrap()
}

#[test]
fn every_config_shown_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    let docs = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")).unwrap();
    let pages = docs.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    let pages = pages.collect::<String>() + &page("README.md");
    let configs: Vec<_> =
        pages.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(configs.len() >= 2);
    for config in configs {
        fs::write(folder.path().join("fuseboard.yaml"), config).unwrap();
        let variables = ["OPENAI_API", "ANTHROPIC_API", "GEMINI_API", "BILLING", "ADMIN"]
            .map(|name| (format!("{name}_KEY"), name));
        let (status, said) = run(fuseboard(folder.path()).envs(variables).arg("check"));
        assert!(status == 0 && !said.contains("warning"), "{said}\n{config}");
    }
}

#[test]
fn the_reference_covers_every_key_of_the_schema() {
    let schema: Value =
        serde_json::from_str(&run(fuseboard(Path::new("/")).arg("schema")).1).unwrap();
    let blocks = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let reference = page("docs/config.md");
    for key in blocks.flat_map(|block| block["properties"].as_object().unwrap().keys()) {
        assert!(reference.contains(&format!("{key}` |")), "{key}");
    }
}
