//! Words, loops, branches, calls, and the quality of the code in a loop.

use std::sync::Arc;

use hlolift_frontend::ElementType::{F32, S32, S64};
use hlolift_frontend::{BinaryOp, Comparison};

use super::{ENTRY, MACHINES, Random, compile, from_bytes, run, to_bytes};
use crate::code::FunctionId;
use crate::emit::{Access, Address, Carried, Emitter, Likelihood, Pack, Signature, Word};
use crate::link::{NamedCode, Program};
use crate::target::Target;

#[test]
fn random_word_expressions_under_register_pressure() {
    for seed in 0..20 {
        let inputs: Vec<u64> = (0..4).map(|index| Random(seed * 4 + index).bits()).collect();
        for machine in MACHINES.iter() {
            let (mut random, mut expected) = (Random(seed), Vec::new());
            let code = compile(machine, |e, output, [input, ..]| {
                let load = |e: &mut Emitter, index: usize| {
                    e.load_word(S64, Address::from(input).plus(8 * index as i64), Access::ReadOnly)
                };
                let mut words: Vec<(Word, i64)> = (0..4).map(|index| (load(e, index), inputs[index] as i64)).collect();
                words.extend([0, 1, -1, 3, 8, 1 << 40].map(|value| (e.word(value), value)));
                for _ in 0..80 {
                    let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| words[random.below(words.len())]);
                    let (divisor, greatest) =
                        ((random.bits() >> 1 >> random.below(63)).max(1) as i64, e.word(i64::MAX));
                    let size = e.and(a, greatest);
                    words.push(match random.below(15) {
                        0 | 1 => (e.add(a, b), x.wrapping_add(y)),
                        2 => (e.sub(a, b), x.wrapping_sub(y)),
                        3 => (e.mul(a, b), x.wrapping_mul(y)),
                        4 => (e.div(size, divisor), (x & i64::MAX) / divisor),
                        5 => (e.rem(size, divisor), (x & i64::MAX) % divisor),
                        6 => (e.min(a, b), x.min(y)),
                        7 => (e.max(a, b), x.max(y)),
                        8 => (e.xor(a, b), x ^ y),
                        9 => (e.or(a, b), x | y),
                        10 => (e.shift_left(a, b), x.wrapping_shl(y as u32)),
                        11 => (e.shift_right_arithmetic(a, b), x.wrapping_shr(y as u32)),
                        12 => (e.compare_words(Comparison::Le, a, b), (x <= y).into()),
                        13 => (e.compare_unsigned_words(Comparison::Gt, a, b), (x as u64 > y as u64).into()),
                        _ => (e.select_word(a, b, c), if x != 0 { y } else { z }),
                    });
                }
                for (index, &(word, value)) in words.iter().enumerate() {
                    e.store_word(S64, word, Address::from(output).plus(8 * index as i64));
                    expected.push(value as u64);
                }
            });
            if let Some(output) = run(machine, code, &[&to_bytes(S64, &inputs)], 8 * expected.len()) {
                assert_eq!(from_bytes(S64, &output), expected, "seed {seed} on {machine:?}");
            }
        }
    }
}

/// More carried registers than any machine has, rotated on each trip, beside a frame of many pages.
#[test]
fn nested_control_carries_values() {
    const LANES: usize = 16;
    const PACKS: usize = 35;
    let mut expected: Vec<u64> = (0..PACKS * LANES).map(|value| value as u64).collect();
    let input = to_bytes(S32, &expected);
    for trip in (1..=9).rev().step_by(2) {
        // The steps of Collatz's sequence from the trip's number.
        let steps =
            std::iter::successors(Some(trip), |&n| (n != 1).then(|| if n % 2 == 1 { 3 * n + 1 } else { n / 2 }))
                .count()
                - 1;
        expected.rotate_left(LANES);
        expected[..LANES].iter_mut().for_each(|value| *value += steps as u64);
    }
    for machine in MACHINES.iter() {
        let code = compile(machine, |e, output, [input, ..]| {
            let at = |base: Word, index: usize| Address::from(base).plus((index * LANES * 4) as i64);
            let far = Address::from(e.stack_slot(200_000)).plus(199_992);
            let packs: Vec<Pack> =
                (0..PACKS).map(|index| e.load(S32, LANES, at(input, index), Access::ReadOnly)).collect();
            let (zero, one, nine) = (e.word(0), e.word(1), e.word(9));
            let (counted, trip, mut state) = e.begin_loop(nine, zero, -2, &Carried::packs(packs));
            let (mut open, inner) = e.begin_while(&Carried::words([trip, zero]));
            let (n, steps) = (inner.words[0], inner.words[1]);
            let going = e.compare_words(Comparison::Ne, n, one);
            e.exit_unless(&mut open, going, &Carried::words([steps]));
            let odd = e.and(n, one);
            let mut branch = e.begin_if(odd, Likelihood::Cold);
            let tripled = e.mul_constant(n, 3);
            let raised = e.add(tripled, one);
            e.begin_else(&mut branch, &Carried::words([raised]));
            let halved = e.div(n, 2);
            let next = [e.end_if(branch, &Carried::words([halved])).words[0], e.add(steps, one)];
            let steps = e.end_while(open, &Carried::words(next)).words[0];
            e.store_word(S32, steps, far);
            let steps = e.load(S32, 1, far, Access::Ordered);
            state.packs.rotate_left(1);
            state.packs[0] = e.binary(BinaryOp::Add, &state.packs[0], &steps);
            for (index, pack) in e.end_loop(counted, &state).packs.iter().enumerate() {
                e.store(pack, at(output, index));
            }
        });
        if let Some(output) = run(machine, code, &[&input], input.len()) {
            assert_eq!(from_bytes(S32, &output), expected, "{machine:?}");
        }
    }
}

#[test]
fn any_sees_only_the_lanes_of_its_pack() {
    let input = to_bytes(S64, &(0..20).map(|lane| u64::from(lane == 11)).collect::<Vec<_>>());
    for machine in MACHINES.iter() {
        let code = compile(machine, |e, output, [input, ..]| {
            let values = e.load(S64, 20, input.into(), Access::ReadOnly);
            let set = e.formula([&values], |[values]| values.eq(1));
            for lanes in 1..=20 {
                let first = e.slice(&set, 0, lanes);
                let any = e.any(&first);
                e.store_word(S64, any, Address::from(output).plus(8 * (lanes as i64 - 1)));
            }
        });
        if let Some(output) = run(machine, code, &[&input], 160) {
            assert_eq!(
                from_bytes(S64, &output),
                (1..=20).map(|lanes| u64::from(lanes > 11)).collect::<Vec<_>>(),
                "{machine:?}"
            );
        }
    }
}

/// The tile of a matrix product, with six row pointers and two registers of columns.
#[test]
fn a_tile_has_no_move_or_spill_in_its_loop() {
    for (triple, cpu) in [
        ("x86_64-unknown-linux-gnu", "x86-64-v3"),
        ("x86_64-unknown-linux-gnu", "x86-64-v4"),
        ("x86_64-pc-windows-msvc", "x86-64-v3"),
    ] {
        let machine = Target::new(Some(triple), Some(cpu), None).unwrap();
        let code = compile(&machine, |e, output, [rows, columns, depth]| {
            let lanes = 2 * e.lanes_per_register(F32);
            let rows: Vec<Word> =
                (0..6).map(|row| e.load_word(S64, Address::from(rows).plus(8 * row), Access::ReadOnly)).collect();
            let (start, zero) = (e.word(0), e.number(F32, 0.0));
            let zeros = Carried { words: vec![columns], packs: vec![e.splat(&zero, lanes); 6] };
            let (counted, k, mut state) = e.begin_loop(start, depth, 1, &zeros);
            let right = e.load(F32, lanes, state.words[0].into(), Access::ReadOnly);
            for (sum, &row) in state.packs.iter_mut().zip(&rows) {
                let address = e.element_address(row, k, 4);
                let left = e.load(F32, 1, address, Access::ReadOnly);
                *sum = e.multiply_add(&left, &right, sum);
            }
            state.words[0] = e.add_constant(state.words[0], 4 * lanes as i64);
            for (row, sum) in e.end_loop(counted, &state).packs.iter().enumerate() {
                e.store(sum, Address::from(output).plus((row * lanes * 4) as i64));
            }
        });
        let listing = code.disassembly(&machine);
        let lines = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let (end, jump) = lines.clone().enumerate().find(|(_, words)| words[1] == "jl").unwrap();
        let start = lines.clone().position(|words| Some(words[0]) == jump[jump.len() - 1].strip_prefix("0x")).unwrap();
        // Two loads, six broadcasts, twelve FMAs, two additions and a comparison.
        assert_eq!(end - start, 23, "{listing}");
    }
}

#[test]
fn a_program_reaches_its_functions_its_constants_and_the_host() {
    extern "C" fn negate(value: i64) -> i32 {
        -value as i32
    }
    let unary = Signature { words: 1, status: true };
    let program = |target: &Target| {
        let mut e = Emitter::new(target, target.vector_bits(), unary);
        let doubled = e.mul_constant(e.parameter(0), 2);
        let double =
            NamedCode { name: "double".to_owned(), code: crate::backend::compile(e.finish_with(doubled)).unwrap() };
        let mut e = Emitter::new(target, 0, ENTRY);
        let constants = e.constants_address();
        let value = e.load_word(S32, Address::from(constants).plus(64), Access::ReadOnly);
        let value = e.call(FunctionId(0), unary, &[value]).unwrap();
        let address = e.function_address(FunctionId(0));
        let value = e.call_indirect(address, unary, &[value]).unwrap();
        let status = e.call_external("negate", unary, &[value]).unwrap();
        e.return_if(status, status);
        let entry = NamedCode { name: "entry".to_owned(), code: crate::backend::compile(e.finish()).unwrap() };
        let constants = vec![(64, Arc::new(11i32.to_le_bytes()) as _)];
        Program {
            target: target.clone(),
            functions: vec![double, entry],
            entries: vec![FunctionId(1)],
            constants,
            external: None,
            arena_bytes: 0,
        }
    };
    let others = ["x86_64-apple-darwin", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"]
        .map(|triple| Target::new(Some(triple), None, None).unwrap());
    for target in MACHINES.iter().chain(&others) {
        let program = program(target);
        assert_eq!(program.externals(), ["negate"]);
        let symbols = crate::link::Symbols { prefix: "model".into(), entries: vec!["model".into()] };
        assert!(
            program.to_object(&symbols, &[]).unwrap().to_bytes().windows(17).any(|bytes| bytes == b"model_arena_bytes")
        );
        if target.runs_here() {
            assert!(program.load(&|_| None).is_err());
            let loaded = program.load(&|_| Some(negate as *const u8)).unwrap();
            // SAFETY: the function ignores its arguments.
            let status = unsafe {
                loaded.entry()(std::ptr::null(), std::ptr::null(), std::ptr::null_mut(), std::ptr::null_mut())
            };
            assert_eq!(status, -44);
        }
    }
}

/// Code for Windows is plain x86-64, so any such machine can check its calling convention.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_wide_function_keeps_the_registers_that_windows_asks_for() {
    let machine = Target::new(Some("x86_64-pc-windows-msvc"), Some("x86-64-v3"), None).unwrap();
    // Enough values at once to need every register, and a frame of several pages.
    let code = compile(&machine, |e, output, [first, second, third]| {
        let slot = Address::from(e.stack_slot(20_000));
        let words: Vec<Word> =
            (0..16).map(|index| e.load_word(S64, Address::from(first).plus(8 * index), Access::Ordered)).collect();
        let [a, b] = [second, third].map(|input| e.load(S64, 96, input.into(), Access::Ordered));
        let sum = e.binary(BinaryOp::Add, &a, &b);
        e.store(&sum, slot);
        e.store(&sum, output.into());
        (0..).zip(words).for_each(|(index, word)| e.store_word(S64, word, Address::from(output).plus(8 * index)));
    });
    let here = Target::new(None, Some("x86-64-v3"), None).unwrap();
    if !here.runs_here() {
        return eprintln!("note: the Windows convention is not checked, as this machine lacks AVX2");
    }
    let functions = vec![NamedCode { name: String::new(), code }];
    let loaded = Program {
        target: here,
        functions,
        entries: vec![FunctionId(0)],
        constants: Vec::new(),
        external: None,
        arena_bytes: 0,
    }
    .load(&|_| None)
    .unwrap();
    let (mut output, inputs) = ([0i64; 96], [[1i64; 96], [2; 96], [5; 96]]);
    let (mut integers, mut floats) = ([6i64, 7, 12, 13, 14, 15], [6.0f64, 7.0, 11.0, 15.0]);
    // SAFETY: the call follows the Windows convention, with its 32 bytes of shadow space, on buffers of the right size.
    unsafe {
        std::arch::asm!(
            "sub rsp, 32", "call rax", "add rsp, 32",
            inout("rax") loaded.entry() => _, inout("rcx") output.as_mut_ptr() => _, inout("rdx") inputs[0].as_ptr() => _,
            inout("r8") inputs[1].as_ptr() => _, inout("r9") inputs[2].as_ptr() => _,
            inout("rsi") integers[0], inout("rdi") integers[1], inout("r12") integers[2],
            inout("r13") integers[3], inout("r14") integers[4], inout("r15") integers[5],
            inout("xmm6") floats[0], inout("xmm7") floats[1], inout("xmm11") floats[2], inout("xmm15") floats[3],
            clobber_abi("sysv64"),
        );
    }
    assert_eq!((integers, floats), ([6, 7, 12, 13, 14, 15], [6.0, 7.0, 11.0, 15.0]));
    assert_eq!(output, std::array::from_fn(|index| if index < 16 { 1 } else { 7 }));
}
