//! Steps plant.mlir on this thread, and on threads of its own. It has no runtime.

mod plant {
    include!(concat!(env!("OUT_DIR"), "/plant.rs"));
}

use plant::{Inputs, InputsControl, InputsControlGains, Model, Outputs, OutputsSensors, State, Threads};

struct Halves;

// SAFETY: the two ranges make up all the tasks, and the scope waits for both.
unsafe impl Threads for Halves {
    fn run(&self, tasks: usize, work: &(dyn Fn(std::ops::Range<usize>) + Sync)) {
        std::thread::scope(|scope| {
            scope.spawn(|| work(0..tasks / 2));
            work(tasks / 2..tasks);
        });
    }
}

fn main() {
    let (mut model, mut alone, mut threaded, mut seen) = (Model::new().unwrap(), State::new(), State::new(), [0.0; 2]);
    let inputs = || Inputs { control: InputsControl { gains: InputsControlGains { _0: &0.5 }, default: &[2.0, 4.0] } };
    for _ in 0..3 {
        model.step(&mut alone, inputs(), Outputs { sensors: OutputsSensors { seen: &mut seen } }).unwrap();
        model.step_using(&Halves, &mut threaded, inputs(), Outputs { sensors: OutputsSensors { seen: &mut seen } }).unwrap();
    }
    assert!(alone == threaded && size_of::<plant::Arena>() < size_of_val(&alone.field.heat));
    let State { count, x, field } = &*alone;
    println!("{count}: {} {}, {:.4}, seen {} {}", x[0], x[1], field.heat[511][511], seen[0], seen[1]);
    for (array, bytes) in State::ARRAYS.iter().zip(alone.bytes()) {
        println!("{} {} {} {}", array.name, array.element, array.shape.first().unwrap_or(&0), bytes.len());
    }
    threaded.reset();
    assert_eq!((threaded.count, threaded.x, threaded.field.heat[511][511]), (0, [10.0, 0.0], 0.0));
}
