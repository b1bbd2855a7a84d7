//! What an editor shows of a plan while it is being written: its choices, or its first mistake.

use super::{Edit, Plan, PlanError};
use crate::{
    base::{limits, text::Invalid},
    spec::engine_kind::EngineKind,
};

const MAX_EDITS: usize = 32;

/// `EditPlanResponse` in `plan_service.proto` documents each field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub plan: String,
    pub mistake: Option<Mistake>,
    pub models: Vec<String>,
    pub agents: Vec<String>,
    pub needs_model_files: bool,
}

/// A mistake and its place, in characters from the start of the plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    pub message: String,
    pub start: Option<u32>,
    pub end: Option<u32>,
}

impl Outline {
    /// Applies the edits, each as in `--set`, and parses the plan. Nothing is looked up.
    pub fn of(plan: &str, edits: &[String], catalog: &[EngineKind]) -> Result<Self, Invalid> {
        if plan.len() > limits::PLAN_BYTES || edits.len() > MAX_EDITS {
            return Err(Invalid(format!("give a plan of at most 1 MiB, and {MAX_EDITS} edits")));
        }
        let edits: Vec<Edit> = edits.iter().map(|edit| edit.parse()).collect::<Result<_, _>>()?;
        let plan = Edit::apply_all(&edits, plan)?;
        Ok(match Plan::parse(&plan, catalog) {
            Ok(parsed) => Self {
                plan,
                mistake: None,
                needs_model_files: parsed.models.iter().any(|model| !model.sources.is_empty()),
                models: parsed.models.into_iter().map(|model| model.name).collect(),
                agents: parsed.agents.iter().map(ToString::to_string).collect(),
            },
            Err(error) => {
                Self { mistake: Some(Mistake::of(error, &plan)), plan, ..Self::default() }
            }
        })
    }
}

impl Mistake {
    fn of(PlanError { message, span }: PlanError, plan: &str) -> Self {
        let characters = |bytes: usize| Some(plan.get(..bytes)?.chars().count() as u32);
        Self {
            message,
            start: span.as_ref().and_then(|span| characters(span.start)),
            end: span.as_ref().and_then(|span| characters(span.end)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_placed_by_characters_in_the_edited_plan() {
        let outline = Outline::of("# größe\nname = 'a'\n", &["roundz=2".into()], &[]).unwrap();
        let Mistake { start, end, .. } = outline.mistake.unwrap();
        let through_mistake = outline.plan.chars().take(end.unwrap() as usize);
        assert_eq!(String::from_iter(through_mistake.skip(start.unwrap() as usize)), "roundz");
    }
}
