//! Asks the tokens whether they have room, without writing.

use std::collections::BTreeMap;

use hsm_proto::wire::agent_v1::RehearseRequest;

use super::{
    Store, StoreError, Unknown,
    agent::{self, AgentError},
};

impl Store {
    /// Why each token that is in reach would refuse records of these sizes, by path.
    pub async fn rehearse(&self, sizes: BTreeMap<String, u32>) -> Result<Vec<String>, StoreError> {
        let serials = Vec::from_iter(self.0.state.read().connections.keys().cloned());
        if serials.is_empty() {
            return Err(self.outage().unwrap_or(Unknown::Stale).into());
        }
        let (request, mut refusals) = (RehearseRequest { sizes: sizes.into_iter().collect() }, Vec::new());
        for serial in serials {
            match agent::within(agent::SLOW, self.agent(&serial)?.client().rehearse(request.clone())).await {
                Ok(_) => {}
                Err(AgentError::Full(why) | AgentError::Refused(why)) => {
                    refusals.push(format!("token {serial}: {why}"))
                }
                Err(error) => return Err(StoreError::at(&serial, error)),
            }
        }
        Ok(refusals)
    }
}
