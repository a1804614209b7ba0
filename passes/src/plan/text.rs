//! A plan as text: a line for each step, with each array's place.

use std::fmt::{self, Display, Write};

use hlolift_frontend::{Op, Value};

use super::{Action, Carry, Copying, Kernel, Place, Plan, Transfer};
use crate::fusion::principal;

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameter(i) => write!(f, "parameter {i}"),
            Self::Result(j) => write!(f, "result {j}"),
            Self::Arena(offset) => write!(f, "arena + {offset}"),
            Self::Constant(_) => write!(f, "constants"),
        }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.op {
            Op::Fusion { kind, body } => match principal(kind, body).map(|instruction| &instruction.op) {
                Some(Op::Matmul(matmul)) => write!(f, "matmul ({matmul})")?,
                _ => f.write_str(kind.name())?,
            },
            op => f.write_str(op.name())?,
        }
        if self.vector_bits == 0 { write!(f, " in scalars") } else { write!(f, " at {} bits", self.vector_bits) }
    }
}

impl Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = match &self.how {
            Copying::Words(bytes) => *bytes,
            Copying::Inline(kernel) | Copying::Launch(kernel) => kernel.operands[0].bytes(),
        };
        write!(f, "copy {bytes} bytes from {} to {}", self.from, self.to)
    }
}

impl Display for Carry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fixed => "fixed",
            Self::Scalars => "scalars",
            Self::Vector => "vector",
            Self::Counter => "counter",
            Self::Memory { spare: None, .. } => "memory",
            Self::Memory { .. } => "two buffers",
        })?;
        if let Self::Memory { is_cached: true, .. } = self { f.write_str(" and registers") } else { Ok(()) }
    }
}

impl Plan {
    fn defined(&self, value: Value) -> String {
        let place = self.places[value.index()].map_or("registers".to_owned(), |place| place.to_string());
        format!("v{}: {} in {place}", value.index(), self.body.ty(value))
    }

    fn write_inner(&self, f: &mut fmt::Formatter<'_>, title: impl Display) -> fmt::Result {
        writeln!(f, "  {title}:")?;
        self.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |values: &[Value]| list(values.iter().map(|value| format!("v{}", value.index())));
        self.body.parameters().iter().try_for_each(|&parameter| writeln!(f, "{}", self.defined(parameter)))?;
        for (step, instruction) in self.steps.iter().zip(self.body.instructions()) {
            step.transfers.iter().try_for_each(|transfer| writeln!(f, "{transfer}"))?;
            let mut what = String::new();
            match (&step.action, &instruction.op) {
                (Action::Unroll, Op::Fusion { kind, .. }) => write!(what, "unroll {}", kind.name()),
                (Action::Vector(kernel), _) => write!(what, "one vector of {kernel}"),
                (Action::Inline(kernel), _) => write!(what, "inline {kernel}"),
                (Action::Launch(kernel), _) => write!(what, "launch {kernel}"),
                (Action::Tiles(_), _) => write!(what, "launch tiles"),
                (Action::ForEach(_), Op::ForEach { count, .. }) => write!(what, "launch {count} tasks"),
                (Action::While(looped), _) => match looped.fused {
                    Some(bits) => write!(what, "launch fused loop at {bits} bits [{}]", list(&looped.state)),
                    None => write!(what, "loop [{}]", list(&looped.state)),
                },
                (Action::Call(callee), _) => write!(what, "call {}", callee.body.name()),
                (_, op) => what.write_str(op.name()),
            }?;
            let results = list(instruction.results.iter().map(|&value| self.defined(value)));
            let of = if instruction.operands.is_empty() { "" } else { " of " };
            writeln!(f, "{results} = {what}{of}{}", names(&instruction.operands))?;
            for (i, inner) in step.action.inner().into_iter().enumerate() {
                match step.action {
                    Action::While(_) => inner.write_inner(f, ["condition", "body"][i]),
                    Action::Tiles(_) => inner.write_inner(f, ["each tile, on the stack", "the last tile"][i]),
                    Action::ForEach(_) => inner.write_inner(f, "each task, on the stack"),
                    _ => inner.write_inner(f, format_args!("branch {i}")),
                }?;
            }
        }
        self.epilogue.iter().try_for_each(|transfer| writeln!(f, "{transfer}"))?;
        writeln!(f, "return {}; arena of {} bytes", names(self.body.results()), self.arena_bytes)
    }
}
