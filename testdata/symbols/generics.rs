//! Inlined iterators in a method. It is read, not run.

struct Grid(Vec<usize>);

impl Grid {
    #[inline(never)]
    fn total(&self) -> usize {
        self.0.iter().filter(|n| **n % 3 == 1).map(|n| n * n).sum()
    }
}

fn main() {
    println!("{}", Grid((0..std::env::args().count()).collect()).total());
}
