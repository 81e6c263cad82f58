//! Spends 60, 30 and 10 percent of its time under w60, w30 and w10.
use std::hint::black_box;

#[inline(never)]
fn spin(rounds: u64) {
    let mut sum = 0u64;
    for i in 0..rounds {
        sum = black_box(sum.wrapping_add(i));
    }
}

// The work after each call stops the compiler from turning it into a jump.
#[inline(never)]
fn w60() {
    spin(black_box(600_000));
    black_box(60);
}

#[inline(never)]
fn w30() {
    spin(black_box(300_000));
    black_box(30);
}

#[inline(never)]
fn w10() {
    spin(black_box(100_000));
    black_box(10);
}

#[inline(never)]
fn step() {
    w60();
    w30();
    w10();
    black_box(1);
}

#[inline(never)]
fn root_loop() {
    loop {
        step();
    }
}

fn main() {
    println!("ready");
    root_loop();
}
