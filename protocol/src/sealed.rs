//! The files that a sealed image's operand unpacks in its guest.

/// Their folder, from the root. Only root may enter it.
pub const FOLDER: &str = "run/redoubt/sealed";

/// The image's own command, if it has one. A NUL ends each word.
pub const COMMAND: &str = "command";

/// The folder that has a file for each secret.
pub const SECRETS: &str = "secrets";

const LONGEST_NAME: usize = 128;

/// Refuses what cannot be a secret's name, which is also a file's.
pub fn check_secret_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_alphanumeric() || "_.-".contains(c);
    if name.len() > LONGEST_NAME
        || !name.chars().all(is_plain)
        || name.starts_with('-')
        || ["", ".", ".."].contains(&name)
    {
        return Err(format!(
            "a secret's name has 1 to {LONGEST_NAME} bytes of letters, digits, `_`, `.` and `-`, \
            does not start with `-`, and is not `.` or `..`"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secrets_name_stays_in_its_folder() {
        for name in ["a", "db_password", "tls.key", ".env", "_", "clé-2"] {
            assert!(check_secret_name(name).is_ok(), "{name}");
        }
        for name in ["", ".", "..", "../command", "/etc", "a b", "-a", "a\0", &"a".repeat(129)] {
            assert!(check_secret_name(name).is_err(), "{name}");
        }
    }
}
