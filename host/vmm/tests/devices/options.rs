use redoubt_layout::HashAlgorithm;
use redoubt_vmm::options::Options;

fn parse(extra: &str) -> Result<Options, String> {
    let line = format!("--kernel Image --cpus 1 --memory 268435456 {extra}");
    Options::parse(line.split_whitespace()).map_err(|error| error.to_string())
}

#[test]
fn a_short_personalization_value_is_padded_with_zeros() {
    let realm = parse("--realm --hash sha512 --personalization 01Ff").unwrap().realm.unwrap();
    assert_eq!(realm.hash, HashAlgorithm::Sha512);
    assert_eq!(realm.personalization[..], [&[1, 0xff][..], &[0; 62]].concat());
}

#[test]
fn a_bad_option_is_refused_with_its_cause() {
    let too_long = format!("--realm --personalization {}", "00".repeat(65));
    for (extra, cause) in [
        ("--hash sha256", "need --realm"),
        ("--movable", "need --realm"),
        ("--realm --hash md5", "sha256 or sha512"),
        ("--realm --personalization abc", "Odd number"),
        (&too_long, "at most 64 bytes"),
        ("--disk-fd 1", "not a descriptor of its own"),
        ("--disk-fd 5 --disk-fd 5", "not a descriptor of its own"),
        ("--plan plan", "--plan fixes"),
        ("--fast", "--fast"),
    ] {
        let error = parse(extra).unwrap_err();
        assert!(error.contains(cause), "{extra}: {error}");
    }
}
