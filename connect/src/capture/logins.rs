//! The ways of logging in to PostgreSQL, and which of them a URL's `require_auth` allows.

use deltabus_sql::Result;

use crate::error::error;

pub(super) const ALL: [&str; 7] =
    ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

/// Takes out of `logins` those that a `require_auth` forbids. Its `list` names the ways that are allowed, or
/// else, each after a `!`, those that are not.
pub(super) fn restrict(logins: &mut Vec<&'static str>, list: &str) -> Result<()> {
    let is_negated = list.trim().starts_with('!');
    let mut named = Vec::new();
    for item in list.split(',').map(str::trim) {
        let name = if is_negated { item.strip_prefix('!') } else { Some(item) };
        named.push(name.filter(|name| ALL.contains(name)).ok_or_else(|| {
            error!(
                "require_auth lists any of {}, all or none of them after a !, and not '{item}'",
                ALL.join(", ")
            )
        })?);
    }
    logins.retain(|login| named.contains(login) != is_negated);
    Ok(())
}
