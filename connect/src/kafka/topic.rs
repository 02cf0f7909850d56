//! A topic's name, and what it is to be like if it must be created.

use std::collections::BTreeMap;

use deltabus_sql::Result;

use crate::error::fail;
use crate::options::Options;

/// Before the name of one of a topic's own settings, it makes that of an option.
const SETTING: &str = "kafka.topic.";
pub(super) const CLEANUP: &str = "cleanup.policy";

pub(super) struct Topic {
    pub(super) name: String,
    /// The counts of partitions and replicas. The brokers choose any that is not given.
    pub(super) partitions: Option<i32>,
    pub(super) replicas: Option<i32>,
    pub(super) settings: BTreeMap<String, String>,
}

impl Topic {
    pub(super) fn named(name: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let fits = (1..=249).contains(&name.len()) && ![".", ".."].contains(&name);
        if !fits || !name.bytes().all(is_allowed) {
            fail!("{name:?} cannot name a topic; use 1 to 249 letters, digits, '.', '_' or '-'");
        }
        Ok(Self { name: name.into(), partitions: None, replicas: None, settings: BTreeMap::new() })
    }

    /// The option `topic`, which defaults to the `relation`'s name, and those that go with it.
    pub(super) fn take(options: &mut Options, relation: &str) -> Result<Self> {
        let topic = Self::named(options.take("topic").as_deref().unwrap_or(relation))?;
        let mut count = |key| options.parsed(key, "a count from 1", |count: &i32| *count > 0);
        let partitions = count("topic.partitions")?;
        let replicas = count("topic.replicas")?;
        let settings = options.0.extract_if(.., |key, _| key.starts_with(SETTING));
        let settings = settings.map(|(key, value)| (key[SETTING.len()..].into(), value)).collect();
        Ok(Self { partitions, replicas, settings, ..topic })
    }

    /// Whether the statement says anything of how to create it.
    pub(super) fn is_described(&self) -> bool {
        self.partitions.or(self.replicas).is_some() || !self.settings.is_empty()
    }
}
