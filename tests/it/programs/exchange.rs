//! Does what `exchange.c` does, and prints the same.

mod exchange {
    include!(concat!(env!("MODELS"), "/exchange.rs"));
}

use exchange::{Arguments, Error, Model, Results};
use hlolift_runtime::{Kind, Request, ThreadPool, status};

#[unsafe(no_mangle)]
unsafe extern "C" fn scale(args: *const &[f32; 2], results: *const *mut [f32; 2], config: *const u8, _: usize) -> i32 {
    // SAFETY: the model passes one array of each, and a configuration of one digit.
    unsafe {
        **results = (*args).map(|x| x * f32::from(*config - b'0'));
        if (*args)[0] > 100.0 { 7 } else { 0 }
    }
}

fn main() {
    let (mut model, mut y, mut trip) = (Model::new().unwrap(), [0.0; 2], 0);
    let unanswered = model.call(Arguments { x: &[1.0, 2.0] }, Results { result_0: &mut y });
    assert_eq!(unanswered, Err(Error::Status(status::NO_HANDLER)));
    let mut handler = |request: Request| {
        match request.kind {
            Kind::Send => {
                trip = request.arguments[0].as_slice::<i32>().unwrap()[0];
                println!("send {}: {trip}", request.index);
            }
            Kind::Infeed => request.results[0].as_mut_slice().unwrap().copy_from_slice(&[trip as f32, 10.0]),
            _ => {
                let (sum, values) = (&request.arguments[0], request.arguments[0].as_slice::<f32>().unwrap());
                println!("{}{:?}: {} {}", sum.element(), sum.shape(), values[0], values[1]);
            }
        }
        0
    };
    let pool = ThreadPool::new(2);
    model.call_on_with(&pool, &mut handler, Arguments { x: &[1.0, 2.0] }, Results { result_0: &mut y }).unwrap();
    println!("result {} {}", y[0], y[1]);
    if let Err(Error::Status(status)) = model.call_with(&mut handler, Arguments { x: &[60.0, 0.0] }, Results { result_0: &mut y }) {
        println!("status {status}");
    }
}
