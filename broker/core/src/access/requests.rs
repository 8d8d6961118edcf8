//! Operators' requests, as far as the asker's role allows, and with no more in the answers than it may know.

use std::sync::Arc;
use std::time::Duration;

use tidings_trust::{Kind, Order, Petition, Statement};
use tidings_wire::admin::{
    Answer, Credentials, DurableInfo, DurableOptions, Mode, Request, Signer, Subscriber, TopicInfo, TopicOptions,
};
use tidings_wire::{Code, DEAD_LETTERS, Filters, Pattern, Refusal, Scope, Signed, build, topic_of};

use super::{Principal, Standing, denied, owner_of};
use crate::admin::{self, no_client, no_subscription};
use crate::directory::{Directory, no_durable, no_topic, taken};

const MOST_SIGNERS: usize = 256;

/// Every connection asks for credentials, and a broker that is cut off must still serve.
const LONGEST_REFRESH: Duration = Duration::from_secs(1);

struct Asker<'a> {
    directory: &'a Arc<Directory>,
    principal: &'a Principal,
    standing: Arc<Standing>,
}

pub(crate) async fn answer(
    directory: &Arc<Directory>,
    principal: &Principal,
    request: Request,
) -> Result<Answer, Refusal> {
    let mut unconfirmed = false;
    match request {
        Request::Credentials { .. } => {
            unconfirmed = !matches!(tokio::time::timeout(LONGEST_REFRESH, directory.refresh()).await, Ok(Ok(())));
        }
        _ => admin::prepare(directory, &request).await,
    }
    let asker = Asker { directory, principal, standing: principal.standing() };
    match request {
        Request::Keys { petition } => {
            if petition.signer != principal.key && asker.standing.kind != Some(Kind::Broker) {
                return Err(denied("a petition must be signed by the connection's own identity"));
            }
            // It would destroy the keys of all that the topic holds.
            if let Ok(Petition { order: Order::Charter { topic, .. }, .. }) = serde_json::from_str(&petition.text)
                && asker.standing.rights.is_top_admin()
                && directory.topic(&topic).is_some()
            {
                return Err(taken(&topic));
            }
            Ok(Answer::Keys(directory.petition(petition).await?.0))
        }
        Request::Discover => admin::carry_out(directory, None, request).await,
        _ if asker.standing.kind.is_none() => {
            Err(denied("this is only an invitation; make an identity of it with `tidings identity accept`"))
        }
        Request::Credentials { signers } => asker.credentials(&signers, unconfirmed),
        mut request => {
            let reply = asker.permit(&mut request).await?;
            let viewer = Some(asker.standing.clone()).filter(|standing| !standing.rights.is_top_admin());
            Ok(match (asker.censor(admin::carry_out(directory, viewer, request).await?), reply) {
                (Answer::Topic(topic), Some(reply)) => Answer::Chartered { topic: Box::new(topic), reply },
                (answer, _) => answer,
            })
        }
    }
}

impl Asker<'_> {
    fn credentials(&self, signers: &[Signer], unconfirmed: bool) -> Result<Answer, Refusal> {
        if signers.len() > MOST_SIGNERS {
            return Err(Refusal::bad_request(format_args!("one request asks about at most {MOST_SIGNERS} signers")));
        }
        let policy = self.directory.guard()?.policy();
        let pass = policy.passes.get(&self.standing.name).ok_or_else(|| denied("this identity has been revoked"))?;
        let mut credentials = build!(Credentials { pass: pass.clone(), unconfirmed: unconfirmed });
        for (topic, charter) in policy.charters.iter().filter(|(topic, _)| self.standing.rights.reaches(topic)) {
            let wanted = signers.iter().filter(|signer| signer.charter == charter.id);
            credentials.cards.extend(wanted.filter_map(|it| policy.cards.get(&it.charter)?.get(&it.key).cloned()));
            let schema =
                self.directory.topic(topic).filter(|_| charter.mode == Mode::Sealed).and_then(|it| it.rules().schema);
            credentials.schemas.extend(schema.map(|(version, _)| (topic.clone(), version)));
        }
        Ok(Answer::Credentials(Box::new(credentials)))
    }

    /// Refuses the request, or puts it in the broker's own terms. Returns the KMC's reply to its warrant.
    async fn permit(&self, request: &mut Request) -> Result<Option<Signed>, Refusal> {
        let standing = &self.standing;
        match request {
            Request::CreateTopic { name, options, warrant } => {
                self.top_admin("create topics")?;
                return self.charter(name, options, warrant.take()).await;
            }
            Request::SetTopic { name, options, warrant } => {
                if !standing.rights.administers_topic(name) {
                    return Err(denied(format_args!("`{}` is not an admin of the topic `{name}`", standing.name)));
                } else if options.archive.is_some() {
                    // It makes the broker write files, and call other machines.
                    self.top_admin("choose an archive")?;
                }
                self.directory.topic(name).ok_or_else(|| no_topic(name))?;
                let Some(warrant) = warrant.take() else { return Ok(None) };
                return match self.read(&warrant)? {
                    Order::AmendCharter { topic, .. } if topic == *name => self.present(warrant).await,
                    _ => Err(Refusal::bad_request("the warrant is not for a change of this topic")),
                };
            }
            Request::ShowTopic { name } | Request::ShowSchema { topic: name, .. } => self.see_topic(name)?,
            Request::Find { topic, .. } => topic.iter().try_for_each(|name| self.see_topic(name))?,
            Request::ListTopics { .. } | Request::SearchTopics { .. } => {}
            Request::ListClients { .. } | Request::ListSubscriptions { .. } => {}
            Request::ShowClient { id } | Request::KickClient { id } => {
                self.directory
                    .client(*id)
                    .ok()
                    .filter(|it| it.is_visible_to(standing))
                    .ok_or_else(|| no_client(*id))?;
            }
            Request::ShowSubscription { id } => self.control(&mut Subscriber::Id(*id))?,
            Request::Why { subscription, .. } => self.control(subscription)?,
            Request::Resend { to, selection } => {
                self.control(to)?;
                selection.filters.scope = None;
                if !standing.rights.is_top_admin() {
                    standing.confine(&selection.pattern, &mut selection.filters)?;
                }
            }
            Request::CreateDurable { name, selection, options } => {
                *name = standing.qualify(name)?;
                if owner_of(name).is_none() {
                    // Gateways find them by name.
                    self.top_admin("make a shared durable")?;
                }
                let filters = Some(&selection.filters).filter(|filters| !filters.is_empty());
                selection.filters.scope = self.shape(name, &selection.pattern.parse()?, filters, options)?;
            }
            Request::SetDurable { name, pattern, filters, options } => {
                self.control_durable(name)?;
                let was = self.directory.durable(name)?.definition.clone();
                let probed = pattern.as_ref().map(|_| &was.filters).filter(|filters| !filters.is_empty());
                let pattern = pattern.as_ref().unwrap_or(&was.pattern).parse()?;
                let scope = self.shape(name, &pattern, filters.as_ref().or(probed), options)?;
                filters.get_or_insert_with(|| was.filters.clone()).scope = scope;
            }
            Request::SeekDurable { name, .. } => {
                self.control_durable(name)?;
                if self.has_outlived(name) {
                    return Err(standing.lacks("subscribe", &self.directory.durable(name)?.definition.pattern));
                }
            }
            Request::DeleteDurable { name } | Request::ShowDurable { name } => self.control_durable(name)?,
            Request::ListDurables { after } => *after = after.as_deref().map(|it| standing.qualify(it)).transpose()?,
            Request::DeleteTopic { .. } => self.top_admin("delete topics")?,
            Request::ShowCloud if standing.kind == Some(Kind::Broker) => {}
            _ => self.top_admin("see or change the cloud")?,
        }
        Ok(None)
    }

    fn top_admin(&self, deed: &str) -> Result<(), Refusal> {
        let cause = format_args!("only a top admin may {deed}, and `{}` is none", self.standing.name);
        if self.standing.rights.is_top_admin() { Ok(()) } else { Err(denied(cause)) }
    }

    fn see_topic(&self, name: &str) -> Result<(), Refusal> {
        if self.standing.reaches(name) || !self.directory.is_hidden(name) { Ok(()) } else { Err(no_topic(name)) }
    }

    /// What is not the asker's cannot be told from what does not exist.
    fn control(&self, subscriber: &mut Subscriber) -> Result<(), Refusal> {
        match subscriber {
            Subscriber::Durable(name) => self.control_durable(name),
            Subscriber::Id(id) => {
                let found = self.directory.subscription(*id).ok().filter(|it| it.client.is_visible_to(&self.standing));
                found.map(drop).ok_or_else(|| no_subscription(*id))
            }
            _ => self.top_admin("ask about that kind of subscriber"),
        }
    }

    fn control_durable(&self, name: &mut String) -> Result<(), Refusal> {
        let stored = self.standing.qualify(name)?;
        let found = self.directory.durable(&stored).ok().filter(|it| self.standing.controls(&stored, &it.definition));
        found.ok_or_else(|| no_durable(name))?;
        *name = stored;
        Ok(())
    }

    fn has_outlived(&self, stored: &str) -> bool {
        let durable = self.directory.durable(stored).ok();
        durable.is_some_and(|it| {
            self.standing.has_outlived(stored, &it) && !self.standing.rights.administers(it.filter.pattern())
        })
    }

    /// Checks what is to change in a durable, and returns its scope, which is its owner's whoever asks.
    fn shape(
        &self,
        stored: &str,
        pattern: &Pattern,
        filters: Option<&Filters>,
        options: &DurableOptions,
    ) -> Result<Option<Box<Scope>>, Refusal> {
        let (name, rights) = (&self.standing.name, &self.standing.rights);
        if !(self.standing.owns(stored) || rights.administers(pattern)) {
            return Err(denied(format_args!(
                "only an admin of `{pattern}` may make or change durables for others there"
            )));
        } else if !(self.standing.owns(stored) || rights.may_read_all(pattern))
            && (filters.is_some() || options.dead_letter.is_some())
        {
            return Err(denied(format_args!(
                "a durable's filters and dead letters tell what its messages hold, and `{name}` has no grant to subscribe \
                 to all of `{pattern}`"
            )));
        }
        let Some((owner, _)) = owner_of(stored) else {
            return self.standing.check_dead_letters(self.directory, options).map(|()| None);
        };
        let owner = self.directory.guard()?.standing_of(owner);
        owner.check_dead_letters(self.directory, options)?;
        owner.scope(pattern)
    }

    fn read(&self, warrant: &Signed) -> Result<Order, Refusal> {
        Ok(Petition::verify(warrant, &self.principal.key)?.order)
    }

    async fn present(&self, warrant: Signed) -> Result<Option<Signed>, Refusal> {
        let (signed, reply) = self.directory.petition(warrant).await?;
        reply.outcome.map(|_| Some(signed))
    }

    /// The charter comes first, so that a topic never takes a message without the protection that it is to have.
    async fn charter(
        &self,
        name: &str,
        options: &TopicOptions,
        warrant: Option<Signed>,
    ) -> Result<Option<Signed>, Refusal> {
        self.directory.topic(name).map_or(Ok(()), |_| Err(taken(name)))?;
        let Some(warrant) = warrant else {
            let cause = format_args!("a topic `{name}` has had a charter, which only a warrant replaces");
            let had_one = self.directory.guard()?.policy().charters.contains_key(name);
            return if had_one { Err(Refusal::new(Code::StaleKey, cause)) } else { Ok(None) };
        };
        let mode = match self.read(&warrant)? {
            Order::Charter { topic, protection } if topic == name => protection.mode.unwrap_or_default(),
            _ => return Err(Refusal::bad_request("the warrant is not for this topic's charter")),
        };
        let durables = self.directory.durables("", usize::MAX);
        let takes_dead_letters =
            name == DEAD_LETTERS || durables.iter().any(|it| topic_of(&it.settings().dead_letter) == name);
        if mode != Mode::Open && takes_dead_letters {
            return Err(unfit_for_dead_letters(name));
        }
        self.directory.rehearse_topic(name, options.clone()).await?;
        self.present(warrant).await
    }

    fn censor(&self, answer: Answer) -> Answer {
        let topic = |info| self.censor_topic(info);
        let durable = |info: &mut DurableInfo| {
            // Its counts would tell which messages match its filters.
            if self.has_outlived(&info.name) {
                let DurableInfo { name, id, pattern, filters, settings, .. } = std::mem::take(info);
                *info =
                    build!(DurableInfo { name: name, id: id, pattern: pattern, filters: filters, settings: settings });
            }
            info.name = self.standing.shorten(&info.name);
        };
        let consumed = |name: &mut Option<String>| *name = name.as_deref().map(|name| self.standing.shorten(name));
        let mut answer = match answer {
            Answer::Topic(info) => Answer::Topic(topic(info)),
            Answer::Topics(infos) => Answer::Topics(infos.into_iter().map(topic).collect()),
            other => other,
        };
        match &mut answer {
            Answer::Durable(info) => durable(info),
            Answer::Durables(infos) => infos.iter_mut().for_each(durable),
            Answer::Subscription(info) => consumed(&mut info.durable),
            Answer::Subscriptions(infos) => infos.iter_mut().for_each(|info| consumed(&mut info.durable)),
            _ => {}
        }
        answer
    }

    /// Those without a grant learn enough to ask for one.
    fn censor_topic(&self, mut info: TopicInfo) -> TopicInfo {
        let charter = self.directory.guard().ok().and_then(|guard| guard.policy().charters.get(&info.name).cloned());
        if !self.standing.reaches(&info.name) {
            let TopicInfo { name, about, storage, schema_version, .. } = info;
            info = build!(TopicInfo { name: name, about: about, storage: storage, schema_version: schema_version });
        } else if !self.standing.rights.administers_topic(&info.name) {
            (info.archive, info.archive_error) = (None, None);
        }
        info.charter = charter.map(Box::new);
        info
    }
}

impl Standing {
    /// Dead letters are published, so it must be allowed to publish where it sends them.
    pub(crate) fn check_dead_letters(&self, directory: &Directory, options: &DurableOptions) -> Result<(), Refusal> {
        let Some(path) = &options.dead_letter else { return Ok(()) };
        self.may_bury_at(path).ok_or_else(|| self.lacks("publish", path))?;
        let topic = topic_of(path);
        if !(topic == DEAD_LETTERS || self.may_create(topic)) {
            directory.topic(topic).ok_or_else(|| no_topic(topic))?;
        }
        directory.guard()?.charter(topic).map_or(Ok(()), |_| Err(unfit_for_dead_letters(topic)))
    }
}

fn unfit_for_dead_letters(topic: &str) -> Refusal {
    Refusal::bad_request(format_args!(
        "brokers cannot sign dead letters, so `{topic}` cannot both take them and be signed or sealed; those of a sealed \
         topic stay sealed wherever they go"
    ))
}
