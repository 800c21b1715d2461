use super::{
    StorePlan,
    field::{OffOr, Placed, TextOr, entries, place},
    file::{self, File},
    money,
    nearest::unknown,
    reader::Reader,
    values::Text,
};
use fuseboard_engine::{
    pipeline::EVENT,
    plan::{AgentPlan, Input, PipelinePlan, Redrive, StagePlan, UpstreamPlan},
};
use std::path::Path;

/// The stage that delivers a result.
const TO: &str = "to";

/// The pipelines of the file, and one for each agent that queues its calls.
pub fn read(
    reader: &mut Reader,
    file: &File,
    agents: &[AgentPlan],
    upstreams: &[UpstreamPlan],
) -> Vec<PipelinePlan> {
    let mut pipelines = Vec::new();
    for (name, keys) in entries(&file.pipelines) {
        if agents.iter().any(|agent| agent.queue && agent.name == name.value) {
            reader.error(
                name.at,
                format_args!(
                    "the agent {:?} queues its calls in a pipeline of this name",
                    name.value
                ),
            );
        }
        let pipeline = read_pipeline(reader, name, keys, agents);
        let used =
            agents.iter().filter(|it| pipeline.stages.iter().any(|stage| stage.agent == it.name));
        pipelines.push(PipelinePlan {
            max_cost: money::max_cost(reader, keys, used, upstreams),
            ..pipeline
        });
    }
    pipelines.extend(agents.iter().filter(|agent| agent.queue).map(
        |AgentPlan { name, .. }| {
            PipelinePlan::new(
                name.clone(),
                vec![StagePlan { name: name.clone(), agent: name.clone(), input: Input::Previous }],
            )
        },
    ));
    pipelines
}

pub fn store(reader: &mut Reader, file: &File, beside: &Path, is_needed: bool) -> StorePlan {
    let Some((at, Text(folder))) = place(&file.store).zip(reader.get("store", &file.store)) else {
        let folder = beside.join("fuseboard-data");
        return if is_needed {
            StorePlan::Folder(folder)
        } else {
            StorePlan::FolderIfPossible(folder)
        };
    };
    if folder.contains("://") {
        reader.error(at, "store: only a folder is built yet, not a URL");
    } else if folder.is_empty() {
        reader.error(at, "store: the path is empty");
    }
    StorePlan::Folder(beside.join(folder))
}

fn read_pipeline(
    reader: &mut Reader,
    name: &Placed<String>,
    keys: &file::Pipeline,
    agents: &[AgentPlan],
) -> PipelinePlan {
    if keys.stages.is_empty() {
        reader.error(name.at, format_args!("{:?} needs at least one stage", name.value));
    }
    let mut stages = Stages { agents, so_far: Vec::new() };
    for Placed { value, at } in &keys.stages {
        match value {
            TextOr::Text(agent) => {
                stages.add(reader, &Placed { value: agent.clone(), at: *at }, None, &None)
            }
            TextOr::Long(stage) => stages.add(
                reader,
                &stage.agent.text,
                stage.name.as_ref().map(|it| &it.text),
                &stage.input,
            ),
        }
    }
    if let Some(to) = &keys.to {
        stages.add(
            reader,
            &to.agent.text,
            Some(&Placed { value: TO.into(), at: to.agent.text.at }),
            &to.input,
        );
    }
    let usual = PipelinePlan::new(reader.name(name), stages.so_far);
    let redrive = match &keys.redrive {
        None => usual.redrive,
        Some(OffOr::Off) => None,
        Some(OffOr::On(keys)) => Some(Redrive {
            every: reader.limit("every", &keys.every).unwrap_or(Redrive::DEFAULT.every),
            times: reader.count("times", &keys.times, 1000).unwrap_or(Redrive::DEFAULT.times),
        }),
    };
    PipelinePlan {
        delivers: keys.to.is_some(),
        concurrency: reader
            .count("concurrency", &keys.concurrency, 10_000)
            .map_or(usual.concurrency, |it| it as usize),
        redrive,
        max_age: reader.limit("max_age", &keys.max_age).unwrap_or(usual.max_age),
        keep_done: reader.limit("keep_done", &keys.keep_done).unwrap_or(usual.keep_done),
        ..usual
    }
}

struct Stages<'a> {
    agents: &'a [AgentPlan],
    so_far: Vec<StagePlan>,
}

impl Stages<'_> {
    fn add(
        &mut self,
        reader: &mut Reader,
        agent: &Placed<String>,
        name: Option<&Placed<String>>,
        input: &Option<file::Input>,
    ) {
        let name = name.unwrap_or(agent);
        let (Some(Text(wanted)), Some(Text(value))) =
            (reader.read("agent", agent), reader.read("name", name))
        else {
            return;
        };
        let stage = reader.name(&Placed { value, at: name.at });
        if stage == EVENT {
            reader.error(
                name.at,
                format_args!("a stage cannot be named {EVENT:?}, which stands for the first body"),
            );
        } else if self.has(&stage) {
            reader.error(
                name.at,
                format_args!("there is already a stage {stage:?}; give one of them a `name`"),
            );
        }
        match self.agents.iter().find(|known| known.name == wanted) {
            None => reader.error(
                agent.at,
                unknown("agent", &agent.value, self.agents.iter().map(|it| it.name.as_str())),
            ),
            Some(known) if known.name.ends_with('*') => reader
                .error(agent.at, "a stage has no caller to name its model, so it cannot use `*`"),
            Some(known) => {
                for read in known
                    .prompting
                    .template
                    .iter()
                    .flat_map(|it| it.stages())
                    .filter(|read| !self.has(read))
                {
                    reader.error(agent.at, format_args!("the prompt of {wanted:?} reads stages.{read}, which is no earlier stage"));
                }
            }
        }
        let input = match input {
            None => Input::Previous,
            Some(Placed { value: TextOr::Text(one), at }) => {
                Input::One(self.source(reader, &Placed { value: one.clone(), at: *at }))
            }
            Some(Placed { value: TextOr::Long(list), at }) => {
                let names: Vec<_> =
                    list.iter().map(|field| self.source(reader, &field.text)).collect();
                if names.is_empty()
                    || (1..names.len()).any(|index| names[..index].contains(&names[index]))
                {
                    reader.error(*at, "input: list at least one name, and each once");
                }
                Input::Join(names)
            }
        };
        self.so_far.push(StagePlan { name: stage, agent: wanted, input });
    }

    fn has(&self, stage: &str) -> bool {
        self.so_far.iter().any(|earlier| earlier.name == stage)
    }

    fn source(&self, reader: &mut Reader, written: &Placed<String>) -> String {
        let name = reader.read("input", written).map_or(EVENT.into(), |Text(name)| name);
        if name != EVENT && !self.has(&name) {
            let known = self.so_far.iter().map(|stage| stage.name.as_str()).chain([EVENT]);
            reader.error(written.at, unknown("earlier stage", &written.value, known));
        }
        name
    }
}
