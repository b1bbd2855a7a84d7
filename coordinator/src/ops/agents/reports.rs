//! The calls that an agent makes about one of its attempts. Each refuses another agent's attempt.

use regatta_shared::{queue::task::Outcome, results::sample::Sample, spec::run::RunSpec};

use crate::{
    error::{Error, Result},
    ops::Coordinator,
};

impl Coordinator {
    pub(crate) async fn store_samples(
        &self,
        agent: &str,
        attempt: &str,
        samples: &[Sample],
    ) -> Result<()> {
        let _turn = self.turns.uploads.wait().await;
        self.store.run_of(agent, attempt).await?;
        self.store.add_samples(agent, attempt, samples).await
    }

    pub(crate) async fn store_outcome(
        &self,
        agent: &str,
        attempt: &str,
        outcome: Outcome,
        log: &str,
    ) -> Result<()> {
        let _turn = self.turns.outcomes.wait().await;
        let run = self.store.run_of(agent, attempt).await?;
        // The boxes keep the future small while a whole fleet waits for its turn.
        Box::pin(self.store.finish(agent, attempt, outcome, log)).await?;
        // Added rounds must be queued before the agent asks for work. It would otherwise start a
        // later run, and these rounds would then come between two of that run's paired rounds.
        if let Some(run) = run
            && let Err(error) = Box::pin(self.take_look_if_due(&run)).await
        {
            tracing::warn!(run, "cannot decide on more rounds yet: {error}");
        }
        Ok(())
    }

    pub(crate) async fn spec_of_attempt(&self, agent: &str, attempt: &str) -> Result<RunSpec> {
        match self.store.run_of(agent, attempt).await? {
            Some(run) => self.store.spec(&run).await,
            None => Err(Error::NotFound("there is no such attempt".into())),
        }
    }
}
