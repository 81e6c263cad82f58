// Spends 60, 30 and 10 percent of its time under w60, w30 and w10. Run it with -XX:-Inline.
// With an argument it ends once its standard input has.
public class Split {
    static long sink;

    static void spin(long rounds) {
        for (long i = 0; i < rounds; i++) {
            sink = sink * 31 + i;
        }
    }

    static void w60() { spin(600); sink++; }
    static void w30() { spin(300); sink++; }
    static void w10() { spin(100); sink++; }

    static void step() { w60(); w30(); w10(); sink++; }

    static void root_loop(long steps) {
        for (long i = 0; i < steps; i++) {
            step();
        }
    }

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < 2000; i++) {
            root_loop(20);
        }
        Thread worker = new Thread(Split::work);
        worker.setDaemon(true);
        worker.start();
        System.out.println("ready");
        if (args.length > 0) {
            System.in.read();
        } else {
            worker.join();
        }
    }

    static void work() {
        for (;;) {
            root_loop(1000);
        }
    }
}
