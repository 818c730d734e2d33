//! Guessing what a mistyped name was meant to be.

/// The closest of `names` to `word`, if it takes at most one slip in three letters to get there.
pub fn closest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The distance takes quadratic time.
    let names = names.into_iter().filter(|name| word.len() <= 2 * name.len());
    let (slips, name) = names.map(|name| (strsim::osa_distance(word, name), name)).min()?;
    (1..=name.len() / 3).contains(&slips).then_some(name)
}

/// The end of a sentence that refuses `word`: a question if one of `names` is close, or nothing.
pub fn suggestion<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    closest(word, names).map_or_else(String::new, |name| format!("; did you mean `{name}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_gets_a_suggestion() {
        let guess = |word| closest(word, ["test", "lint", "monitor"]);
        assert_eq!(["tset", "lnt", "moniter"].map(guess), ["test", "lint", "monitor"].map(Some));
        assert_eq!(["test", "logs", "", "start"].map(guess), [None; 4]);
    }
}
