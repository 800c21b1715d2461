use super::{ConfigPath, Exit};

pub fn run(path: &ConfigPath) -> Result<(), Exit> {
    let plan = path.load()?.plan;
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (upstreams, agents) =
        (counted(plan.upstreams.len(), "upstream"), counted(plan.agents.len(), "agent"));
    say!("{} is valid: {upstreams}, {agents}", path.config.display());
    Ok(())
}
