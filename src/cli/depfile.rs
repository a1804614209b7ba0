//! The rule that tells Make and Ninja what an output was made from.

use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// `OUTPUT: INPUT...`, escaped as C compilers do it.
pub fn rule<'a>(output: &'a Path, inputs: impl Iterator<Item = &'a Path>) -> Result<String> {
    let inputs: String = inputs.map(|input| Ok(format!(" {}", escaped(input)?))).collect::<Result<_>>()?;
    Ok(format!("{}:{inputs}\n", escaped(output)?))
}

fn escaped(path: &Path) -> Result<String> {
    // Make would read the rest of the rule as a recipe, an assignment, a pattern or another kind of prerequisite.
    let is_plain =
        |text: &&str| !text.contains(|c: char| c.is_control() || ";=%|".contains(c) || c == '\\' && cfg!(unix));
    let Some(text) = path.to_str().filter(is_plain) else {
        return Err(Error::new(ErrorKind::Usage, format!("a depfile cannot name {path:?}; rename the file")));
    };
    let escape = |c: char| match c {
        '$' => "$$".to_owned(),
        ' ' | '#' | ':' => format!("\\{c}"),
        _ => c.to_string(),
    };
    Ok(text.chars().map(escape).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_name() {
        let inputs = ["my model.mlir", "$(w)#1.npz"].map(Path::new);
        assert_eq!(rule(Path::new("a:b.o"), inputs.into_iter()).unwrap(), "a\\:b.o: my\\ model.mlir $$(w)\\#1.npz\n");
        for name in ["a\nb", "a;b"] {
            assert!(rule(Path::new(name), std::iter::empty()).is_err());
        }
    }
}
