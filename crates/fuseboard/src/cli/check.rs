use super::{ConfigPath, Exit, output::counted};
use crate::config::Config;

pub fn run(path: &ConfigPath) -> Result<(), Exit> {
    let Config { plan, pipelines, .. } = path.load()?;
    let sizes = [
        (plan.upstreams.len(), "upstream"),
        (plan.agents.len(), "agent"),
        (pipelines.len(), "pipeline"),
    ];
    say!(
        "{} is valid: {}",
        path.config.display(),
        sizes.map(|(count, noun)| counted(count, noun)).join(", ")
    );
    Ok(())
}
