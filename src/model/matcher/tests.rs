use super::*;

fn regex(pattern: &str) -> Result<Matcher, MatcherError> {
    Matcher::new("l", MatchOp::Regex, pattern)
}

#[test]
fn patterns_mean_what_they_do_in_go() {
    // The pattern, a value that it matches, and one that it does not.
    let cases = [
        (r"\d\w\s", "1a ", "٣a "),
        (r"\w+", "a_1", "é"),
        (r"\s", "\x0c", "\x0b"),
        (r"[^\W\d]\D", "aé", "1a"),
        (r"a\b.", "aé", "ab"),
        (r"é\B.", "éé", "éa"),
        ("a.b", "a\nb", "ab"),
        ("(?-s)a.b", "a\rb", "a\nb"),
        ("a$\n?", "a", "a\n"),
        ("(?m)a$\n^b", "a\nb", "ab"),
        ("a{,2}b{x}c{01}}", "a{,2}b{x}c{01}}", "aab{x}c}"),
        ("{a{2}", "{aa", "aa"),
        (r"\Qa.*\E+\Q(", "a.**(", "ab("),
        ("[a[b]]", "[]", "a"),
        ("[a&&b][+--][~~x]", "&,~", "a.x"),
        ("[]a][^]]", "]a", "a]"),
        (r"[\d-x]", "-", "a"),
        ("[[:alpha:][:^ascii:]]", "é", "1"),
        (r"\<\_\ \101\0\x41\x{1F600}", "<_ A\0A😀", ""),
        (r"\pL\p{^Greek}\P{^Nd}", "λa1", "λλ1"),
        (r"[\x{d800}-\x{e000}]|\x{d800}", "\u{e000}", "\u{d7ff}"),
        ("(a(?i)b|c)d", "Cd", "CD"),
        ("(?i)[^k]", "a", "\u{212a}"),
        ("a+(?i)?", "", "b"),
        ("(?P<1>a)(?<1>b)", "ab", "a"),
        ("a|b.", "a", "ab."),
        (r"a\$", "a$", "a"),
        (".+", "\n", ""),
    ];
    for (pattern, hit, miss) in cases {
        let matcher = regex(pattern).unwrap_or_else(|error| panic!("{pattern}: {error}"));
        assert!(matcher.matches(hit) && !matcher.matches(miss), "{pattern}");
        let opposite = Matcher::new("l", MatchOp::NotRegex, pattern).unwrap();
        assert!(!opposite.matches(hit) && opposite.matches(miss), "{pattern}");
    }
}

#[test]
fn what_go_refuses_is_refused_in_its_words() {
    let cases = [
        ("a)|(b", "unexpected ): `a)|(b`"),
        ("(a", "missing closing ): `(a`"),
        ("x[a", "missing closing ]: `[a`"),
        ("a|*", "missing argument to repetition operator: `*`"),
        ("a*+", "invalid nested repetition operator: `*+`"),
        ("a{1001}", "invalid repeat count: `{1001}`"),
        ("(a{50}){21}", "invalid repeat count: `{21}`"),
        ("[z-a]", "invalid character class range: `z-a`"),
        ("[[:hex:]]", "invalid character class range: `[:hex:]`"),
        (r"\p{Alphabetic}", r"invalid character class range: `\p{Alphabetic}`"),
        (r"(a)\1", r"invalid escape sequence: `\1`"),
        (r"\u0041", r"invalid escape sequence: `\u`"),
        ("(?x)a", "invalid or unsupported Perl syntax: `(?x`"),
        ("(?!a)", "invalid or unsupported Perl syntax: `(?!`"),
        ("a\\", "trailing backslash at end of expression: ``"),
    ];
    for (pattern, cause) in cases {
        assert_eq!(regex(pattern).unwrap_err().to_string(), format!("error parsing regexp: {cause}"));
    }
}

#[test]
fn huge_patterns_meet_a_limit() {
    let deep = "(".repeat(10_000) + &")".repeat(10_000);
    for pattern in
        [r"\pL{1000}".to_owned(), r"\pL".repeat(100_000), r"(?i)[\0-\x{10ffff}]".repeat(1000), deep]
    {
        let message = regex(&pattern).unwrap_err().to_string();
        assert!(message.contains("too large") || message.contains("nested"), "{message}");
    }
}

#[test]
fn lists_of_values_are_known_as_such() {
    assert_eq!(regex(r"^(b\.1|a||a)$").unwrap().literals().unwrap(), ["", "a", "b.1"]);
    assert_eq!(Matcher::equal("l", "a|b").literals().unwrap(), ["a|b"]);
    assert_eq!(regex("a|b.").unwrap().literals(), None);
    assert_eq!(Matcher::new("l", MatchOp::NotRegex, "a|b").unwrap().literals(), None);
    let nodes: Vec<_> = (0..50_000).map(|node| format!(r"node\-{node}")).collect();
    let matcher = regex(&nodes.join("|")).unwrap();
    assert!(matcher.matches("node-49999") && !matcher.matches("node-50000"));
}

#[test]
fn groups_keep_their_numbers_and_names() {
    let regex = anchored_regex(r"(x){0}(?U)(?P<host>.+)(?::(\d+))??").unwrap();
    let groups = regex.captures("a:b:80").unwrap();
    assert_eq!((&groups["host"], &groups[2], &groups[3]), ("a:b", "a:b", "80"));
}

#[test]
fn quick_paths_agree_with_the_regex_engine() {
    let pieces: Vec<_> =
        r"a a b é | | ( ) (?: ^ $ \ \\ . * + ? [ ] { } 1 , - \Q \E \p (?i) [: :]".split(' ').collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut lists = 0;
    for _ in 0..5000 {
        let pattern: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let (Ok(quick), Ok(plain)) = (regex(&pattern), anchored_regex(&pattern)) else {
            let errors = (regex(&pattern).err(), anchored_regex(&pattern).err());
            assert!(matches!(errors, (Some(a), Some(b)) if a.0 == b.0 && a.0.ends_with('`')), "{pattern}");
            continue;
        };
        let listed = quick.literals().unwrap_or_default().iter().map(String::as_str);
        for value in listed.chain(["", "a", "b", "ab", "$", "\\", "\n"]) {
            assert_eq!(quick.matches(value), plain.is_match(value), "{pattern} on {value:?}");
        }
        lists += usize::from(quick.literals().is_some());
    }
    assert!(lists > 500);
}
