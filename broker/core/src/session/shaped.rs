//! Subscribing with services, which the broker then applies.

use std::sync::Arc;

use tidings_wire::{Refusal, Selection};

use super::Session;
use crate::shaping::{CREDIT, Recipe, Shaper, Shaping, Supply};

impl Session {
    /// As [`Session::subscribe`], but all that the subscription is given comes as [`Event::Shaped`](crate::Event).
    ///
    /// The broker acknowledges the messages that the services drop, and rejects those that they fail on. A consumer's limit
    /// on messages in flight counts what comes out of them. What they hold when the subscription ends is discarded, and
    /// stays in a durable.
    pub async fn subscribe_with(&mut self, key: u64, selection: Selection, shaping: Shaping) -> Result<(), Refusal> {
        self.flush().await;
        self.check_unused(key)?;
        let outcome = Box::pin(self.open_shaped(key, selection, shaping)).await;
        outcome.inspect_err(|_| self.client.outbox.close_inlet(key))
    }

    async fn open_shaped(&mut self, key: u64, mut selection: Selection, shaping: Shaping) -> Result<(), Refusal> {
        let (directory, wants_state) = (self.directory.clone(), shaping.services.wants_state());
        let resources = &directory.resources;
        let (inlet, account) =
            self.client.outbox.open_inlet(|inlets| inlets.open(key, &shaping, &resources.services))?;
        let recipe = Arc::new(Recipe::new(shaping, account, &mut selection, resources)?);
        let pipeline = recipe.assemble(resources).await?;
        let sequel = wants_state.then(|| Supply::replay_first(&mut selection, directory.cloud())).flatten();
        self.open(key, selection, Some(CREDIT)).await?;
        if let Some(subscription) = self.subscriptions.get(&key) {
            let supply = Supply::new(directory, subscription.clone(), inlet, sequel);
            tokio::spawn(Shaper::new(recipe, pipeline, supply).run());
        }
        Ok(())
    }
}
