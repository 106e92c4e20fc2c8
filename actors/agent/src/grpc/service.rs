//! The agent's gRPC service: checks requests, and passes them to the token.

use std::{mem, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use hsm_proto::{
    HistoryEntry, Pin, Record, TRAVELLING_HISTORY_BYTES, Version, VersionVector, travelling,
    wire::{
        MAX_MESSAGE_BYTES,
        agent_v1::{
            self as wire,
            agent_server::{Agent, AgentServer},
            change,
        },
    },
};
use tokio_stream::wrappers::WatchStream;
use tonic::{Code, Response, Status};

use super::in_flight::{Bounded, Replies};
use crate::{
    error::{StoreError, TokenError},
    hardware::{FinalTry, Initiative, Token},
    store::{Change, MigrationRequest, Precondition, Replaced, Write},
    token::{Attempt, Handle, Refusal, Request, View},
};

const MAX_RANDOM_BYTES: u32 = 1024;

type Answer<T> = Result<Response<T>, Status>;
type Call<T> = tonic::Request<T>;

pub struct Service(Handle, Replies);

pub fn server(token: Handle) -> Bounded<AgentServer<Service>> {
    Bounded::new(
        AgentServer::new(Service(token, Replies::default())).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        use StoreError::{Token, *};
        let code = match &refusal {
            Refusal::NotOpen(_) | Refusal::Interrupted => Code::Unavailable,
            Refusal::Failed(error) => match error {
                Full(_) | Token(TokenError::OutOfMemory | TokenError::DiskFull(_)) => Code::ResourceExhausted,
                Token(error) if error.needs_reset() => Code::Unavailable,
                NotKept | Token(TokenError::NotReady) | Interrupted(_) | Random(_) | Mint(_) => {
                    Code::Unavailable
                }
                Token(_) | Unusable(_) | OtherToken | NotSetUp | UnidentifiedObjects(_) | Unencrypted => {
                    Code::FailedPrecondition
                }
                Conflict(_) | Stale { .. } => Code::Aborted,
                Repeated(_) => Code::InvalidArgument,
                Unknown(_) | Doubtful { .. } | Damaged | RolledBack => Code::DataLoss,
            },
        };
        Self::new(code, refusal.to_string())
    }
}

fn id<'a, T: TryFrom<&'a [u8]>>(field: &str, bytes: &'a [u8]) -> Result<T, Status> {
    bytes.try_into().map_err(|_| Status::invalid_argument(format!("{field} must be 16 bytes")))
}

fn checked(change: &wire::Change) -> Result<Change, Status> {
    let record =
        Record::decode(&change.record).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let precondition = match change.precondition {
        None => Precondition::None,
        Some(change::Precondition::Absent(_)) => Precondition::Absent,
        Some(change::Precondition::Holds(version)) => Precondition::Holds(version.into()),
    };
    let history = change.history.iter().map(|bytes| HistoryEntry::decode(bytes)).collect::<Result<_, _>>();
    Ok(Change {
        record,
        precondition,
        history: history.map_err(|error| Status::invalid_argument(error.to_string()))?,
    })
}

fn committed(revision: u64) -> Answer<wire::Committed> {
    Ok(Response::new(wire::Committed { revision, unkept: Vec::new() }))
}

#[tonic::async_trait]
impl Agent for Service {
    type WatchCatalogStream = BoxStream<'static, Result<wire::CatalogEvent, Status>>;

    async fn watch_catalog(&self, _: Call<wire::Empty>) -> Answer<Self::WatchCatalogStream> {
        let mut sent: Option<Arc<View>> = None;
        let events = WatchStream::new(self.0.views())
            .flat_map(move |view| stream::iter(view.clone().event_since(sent.replace(view).as_deref())));
        Ok(Response::new(events.map(Ok).boxed()))
    }

    async fn get_info(&self, _: Call<wire::Empty>) -> Answer<wire::Info> {
        Ok(Response::new(wire::Info {
            status: Some(self.0.view().status.clone()),
            calls: self.0.calls().counts(),
        }))
    }

    async fn read(&self, call: Call<wire::ReadRequest>) -> Answer<wire::ReadReply> {
        let view = self.0.view();
        if !view.is_open() {
            return Err(Refusal::NotOpen(view.status.message.clone()).into());
        }
        let held: Vec<_> = call.get_ref().paths.iter().filter_map(|path| view.catalog.get(path)).collect();
        let bytes = held.iter().map(|entry| entry.summary().size as usize).sum();
        if bytes > MAX_MESSAGE_BYTES {
            let message = format!(
                "these records take {bytes} bytes, and a reply holds {MAX_MESSAGE_BYTES}; ask for fewer"
            );
            return Err(Status::invalid_argument(message));
        }
        let share = self.1.share(bytes).await;
        let records = held.iter().map(|entry| mem::take(&mut *entry.held.encoded())).collect();
        let mut reply = Response::new(wire::ReadReply { records });
        reply.extensions_mut().insert(share);
        Ok(reply)
    }

    async fn history(&self, call: Call<wire::HistoryRequest>) -> Answer<wire::HistoryReply> {
        let (view, request) = (self.0.view(), call.into_inner());
        if !view.is_open() {
            return Err(Refusal::NotOpen(view.status.message.clone()).into());
        }
        let (mut found, mut bytes, mut covered) = (Vec::new(), 0, 0);
        for wanted in &request.wanted {
            let (after, only) = (wanted.after.map(Version::from), wanted.only.map(Version::from));
            let is_wanted = |entry: &&HistoryEntry| {
                Some(entry.version()) > after && only.is_none_or(|only| entry.version() == only)
            };
            let entries = view.history.of(&wanted.path).filter(is_wanted);
            let entries: Vec<_> = match request.with_content {
                true if only.is_some() => entries.cloned().collect(),
                true => travelling(entries).cloned().collect(),
                false => entries.map(HistoryEntry::without_content).collect(),
            };
            let more: usize = entries.iter().map(|entry| entry.encoded().len()).sum();
            if covered > 0 && bytes + more > TRAVELLING_HISTORY_BYTES {
                break;
            }
            found.extend(entries);
            (bytes, covered) = (bytes + more, covered + 1);
        }
        let share = self.1.share(bytes).await;
        let entries = found.iter().map(|entry| entry.encoded().to_vec()).collect();
        let mut reply = Response::new(wire::HistoryReply { entries, covered });
        reply.extensions_mut().insert(share);
        Ok(reply)
    }

    async fn write(&self, call: Call<wire::WriteRequest>) -> Answer<wire::Committed> {
        let request = call.into_inner();
        let write = Write {
            token_id: id("token_id", &request.token_id)?,
            store_id: id("store_id", &request.store_id)?,
            changes: request.changes.iter().map(checked).collect::<Result<_, _>>()?,
            seen: VersionVector::from_wire(&request.seen),
            adopt: false,
            retention: request.retention.map(Into::into),
        };
        drop(request);
        let keeps_any = write.retention.is_none_or(|retention| retention.versions > 0);
        let replaced = Replaced::by(&write, &self.0.view().catalog);
        let revision = self.0.ask(|reply| Request::Write(write, reply)).await?;
        let view = self.0.view();
        let unkept = replaced.unkept(&view.history).filter(|_| keeps_any && view.is_open());
        Ok(Response::new(wire::Committed { revision, unkept: unkept.map(|path| path.to_string()).collect() }))
    }

    async fn set_up(&self, call: Call<wire::SetUpRequest>) -> Answer<wire::Committed> {
        let store_id = id("store_id", &call.get_ref().store_id)?;
        committed(self.0.run(move |store, token| store.set_up(token, store_id)).await?.1)
    }

    async fn unlock(&self, call: Call<wire::UnlockRequest>) -> Answer<wire::PinReply> {
        let mut request = call.into_inner();
        let attempt = match (request.confirm_only, request.by_person, request.final_try) {
            (true, ..) => Attempt::Confirm,
            (_, false, _) => Attempt::Automatic { has_worked: request.has_worked },
            (_, true, false) => Attempt::ByPerson(FinalTry::Refuse),
            (_, true, true) => Attempt::ByPerson(FinalTry::Spend),
        };
        let pin = Pin::new(mem::take(&mut request.pin));
        let member = request.member_id.as_slice().try_into().ok();
        Ok(Response::new(self.0.ask_with_pin(|reply| Request::Unlock { pin, attempt, member, reply }).await?))
    }

    async fn change_pin(&self, call: Call<wire::ChangePinRequest>) -> Answer<wire::PinReply> {
        let mut request = call.into_inner();
        let (pin, token_id) = (Pin::new(mem::take(&mut request.new_pin)), mem::take(&mut request.token_id));
        Ok(Response::new(self.0.ask_with_pin(|reply| Request::ChangePin { pin, token_id, reply }).await?))
    }

    async fn provision(&self, call: Call<wire::ProvisionRequest>) -> Answer<wire::Committed> {
        let mut request = call.into_inner();
        let pin = Pin::new(mem::take(&mut request.pin));
        let so_pin = Pin::new(mem::take(&mut request.so_pin));
        let initiative = if request.by_person { Initiative::Person } else { Initiative::Automatic };
        committed(self.0.ask(|reply| Request::Provision { pin, so_pin, initiative, reply }).await?)
    }

    async fn purge(&self, call: Call<wire::PurgeRequest>) -> Answer<wire::Committed> {
        let token_id = id("token_id", &call.get_ref().token_id)?;
        let horizon = VersionVector::from_wire(&call.get_ref().horizon);
        committed(self.0.run(move |store, token| store.purge(token, token_id, &horizon)).await?.1)
    }

    async fn accept_damage(&self, call: Call<wire::AcceptDamageRequest>) -> Answer<wire::Committed> {
        let token_id = id("token_id", &call.get_ref().token_id)?;
        committed(self.0.run(move |store, token| store.accept_damage(token, token_id)).await?.1)
    }

    async fn rehearse(&self, call: Call<wire::RehearseRequest>) -> Answer<wire::Empty> {
        let sizes = call
            .into_inner()
            .sizes
            .into_iter()
            .map(|(path, size)| path.parse().map(|path| (path, size as usize)));
        let sizes: Vec<_> =
            sizes.collect::<Result<_, _>>().map_err(|_| Status::invalid_argument("a path is not valid"))?;
        self.0.run(move |store, _| store.rehearse_sizes(&sizes)).await?;
        Ok(Response::new(wire::Empty {}))
    }

    async fn check(&self, _: Call<wire::Empty>) -> Answer<wire::CheckReport> {
        Ok(Response::new(
            self.0.run(|store, token| store.reload(token).and_then(|()| store.check(token))).await?.0,
        ))
    }

    async fn migrate(&self, call: Call<wire::MigrateRequest>) -> Answer<wire::MigrateReport> {
        let wire::MigrateRequest { dry_run, adopt, store_id } = call.into_inner();
        let named = (!store_id.is_empty()).then(|| id("store_id", &store_id)).transpose()?;
        let migrate = move |store: &mut crate::store::Store, token: &mut dyn Token| {
            let store_id = named.map_or_else(hsm_proto::StoreId::random, Ok)?;
            store.migrate(token, MigrationRequest { dry_run, adopt, store_id })
        };
        let (migration, revision) = self.0.run(migrate).await?;
        Ok(Response::new(wire::MigrateReport {
            migrated: migration.migrated.iter().map(ToString::to_string).collect(),
            skipped: migration.skipped.into_iter().map(|(path, why)| (path.to_string(), why)).collect(),
            revision,
        }))
    }

    async fn random(&self, call: Call<wire::RandomRequest>) -> Answer<wire::RandomReply> {
        let length = call.get_ref().length;
        if !(1..=MAX_RANDOM_BYTES).contains(&length) {
            return Err(Status::invalid_argument(format!("length must be 1 to {MAX_RANDOM_BYTES}")));
        }
        let (bytes, _) = self.0.run(move |_, token| Ok(token.random(length as usize)?)).await?;
        Ok(Response::new(wire::RandomReply { bytes: bytes.expose().to_vec() }))
    }
}
