//! Tells a true time of ITCH from one that lies alone, far ahead of its neighbours'.
//!
//! Commit times never go back, so such a time would be that of the rest of the day. A file is read ahead to judge it.
//! A push cannot wait, and has only what came with the message.

use deltabus::Timestamp;

use crate::message::TOLERANCE_NS;

/// With no later message to go by, a pause up to this long is believed.
const LONGEST_PAUSE_NS: i64 = 3_600_000_000_000;
/// So is any time this near the host's clock.
const LIVE_NS: u64 = 60_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    True,
    /// The next message goes on from the earlier time.
    Lone,
    /// It is very far ahead, and nothing has followed it yet.
    Doubtful,
}

#[derive(Default)]
pub(super) struct Clock {
    /// The latest true time, also of the messages that are passed over.
    latest_ns: i64,
    was_doubtful: bool,
}

impl Clock {
    /// Judges a message's `time`. `published` is the last commit time, if the session has had a block, and `next` gives the
    /// time of the following message. System events mark the day's hours, and so follow its long pauses.
    #[inline]
    pub(super) fn judge(
        &mut self,
        time: Timestamp,
        published: Option<Timestamp>,
        is_system_event: bool,
        next: impl FnOnce() -> Option<Timestamp>,
    ) -> Verdict {
        let time = time.as_nanos();
        let before = self.latest_ns.max(published.unwrap_or_default().as_nanos());
        let was_doubtful = std::mem::take(&mut self.was_doubtful);
        if time.saturating_sub(before) > TOLERANCE_NS {
            std::hint::cold_path();
            let returns = before - TOLERANCE_NS..time - TOLERANCE_NS;
            match next() {
                Some(next) if returns.contains(&next.as_nanos()) => return Verdict::Lone,
                None if time - before > LONGEST_PAUSE_NS
                    && published.is_some()
                    && !(is_system_event || was_doubtful)
                    && Timestamp::now().as_nanos().abs_diff(time) > LIVE_NS =>
                {
                    self.was_doubtful = true;
                    return Verdict::Doubtful;
                }
                _ => {}
            }
        }
        self.latest_ns = before.max(time);
        Verdict::True
    }
}
