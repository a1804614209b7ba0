//! Names as paths into trees, as JAX writes them: `state.layers[0]['w']` has the steps `state`, `layers`, `0` and `w`.

/// A dot before a digit starts no step, as HLO ends its names so.
pub(crate) fn steps(name: &str) -> Vec<&str> {
    let (mut steps, mut rest) = (Vec::new(), name);
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(inside) = rest.strip_prefix('[') {
            let closed = match inside.as_bytes() {
                [b'\'', ..] => inside[1..].split_once("']"),
                [b'"', ..] => inside[1..].split_once("\"]"),
                _ => inside.split_once(']'),
            };
            closed.unwrap_or((inside, ""))
        } else {
            let field = rest.strip_prefix('.').unwrap_or(rest);
            let ends = |&(at, c): &(usize, char)| {
                c == '[' || c == '.' && !field[at + 1..].starts_with(|next: char| next.is_ascii_digit())
            };
            field.split_at(field.char_indices().find(ends).map_or(field.len(), |(at, _)| at))
        };
        steps.extend(Some(step).filter(|step| !step.is_empty()));
    }
    steps
}

/// Without the `result` that JAX starts each with.
pub(crate) fn result_steps(name: &str) -> Vec<&str> {
    let mut steps = steps(name);
    if name.starts_with("result") && steps.first() == Some(&"result") {
        steps.remove(0);
    }
    steps
}

/// Whether a path says more than a position.
pub(crate) fn has_name(steps: &[&str]) -> bool {
    steps.iter().any(|step| !step.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_keys_and_indices_are_steps() {
        assert_eq!(steps("s.layers[0]['a.b'][\"it's\"].w"), ["s", "layers", "0", "a.b", "it's", "w"]);
        assert_eq!(steps("Arg_0.1"), ["Arg_0.1"]);
        assert_eq!(steps("x[']..["), ["x", "']..["]);
        assert_eq!([result_steps("result['loss']"), result_steps("['loss']")], [["loss"]; 2]);
        assert!(!has_name(&result_steps("result[1][0]")) && !has_name(&result_steps("result")));
    }
}
