//! Recognising literal passwords, to keep them out of the journal and of histories.

const SECRET_WORDS: [&str; 7] = ["password", "passwd", "pwd", "secret", "jaas", "token", "key.pem"];

/// Whether an option of this name would hold a secret itself.
pub(super) fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase().replace('_', ".");
    let is_indirect = [".env", ".file"].iter().any(|suffix| key.ends_with(suffix));
    !is_indirect
        && (SECRET_WORDS.iter().any(|word| key.contains(word)) || key.ends_with("access.key"))
}

/// Whether there is `://user:password@`.
fn has_url_with_password(text: &str) -> bool {
    let has_password = |rest: &str| {
        // A password may have a slash in it, but `host:port/path@` is none.
        let is_port = |after: &str| {
            after.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok())
        };
        rest.rsplit_once('@')
            .and_then(|(login, _)| login.split_once(':'))
            .is_some_and(|(user, after)| !user.contains(['/', '[']) && !is_port(after))
    };
    text.split("://").skip(1).any(has_password)
}

/// Whether `text` sets a secret anywhere, as `key = value` or in a URL. Keep a statement that does out of
/// histories and logs.
pub fn mentions_secret(text: &str) -> bool {
    let names_secret = |before: &str| {
        let before = before.trim_end_matches([' ', '\t', '\n', '\'', '"']);
        before
            .rsplit(|c: char| !c.is_alphanumeric() && !"._".contains(c))
            .next()
            .is_some_and(is_secret)
    };
    has_url_with_password(text)
        || text.match_indices('=').any(|(index, _)| names_secret(&text[..index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_a_url_or_a_list_can_have_one() {
        for text in [
            "postgresql://u:p@h/d",
            "mysql://u:a/b@h:3306/d",
            "postgresql://:p@h/d",
            "postgresql://u:it's two words@h/d",
            "jdbc:mysql://h/d?user=u&Password=p",
            "jdbc:sqlserver://h;pwd=p",
            "a=b, database.password =p",
            "WITH ('sasl.password' = 'p')",
            "SECRET_KEY = 'p'",
            "secret_access_key='p'",
        ] {
            assert!(mentions_secret(text), "{text}");
        }
        for text in [
            "postgresql://u@h:5432/d",
            "mysql://h:3306/d?user=u@x",
            "s3://b/a:b@c",
            "postgresql://[::1]/d?user=u@x",
            "'password.env' = 'P'",
            "PASSWORD_FILE = 'f'",
            "access_key_id = 'a'",
            "'table.name' = 'passwords'",
        ] {
            assert!(!mentions_secret(text), "{text}");
        }
    }
}
