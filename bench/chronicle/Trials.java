import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import net.openhft.affinity.Affinity;
import net.openhft.chronicle.bytes.Bytes;
import net.openhft.chronicle.bytes.SyncMode;
import net.openhft.chronicle.core.io.BackgroundResourceReleaser;
import net.openhft.chronicle.queue.ChronicleQueue;
import net.openhft.chronicle.queue.ExcerptAppender;
import net.openhft.chronicle.queue.ExcerptTailer;
import net.openhft.chronicle.queue.impl.single.SingleChronicleQueueBuilder;
import net.openhft.chronicle.queue.rollcycles.SparseRollCycles;
import net.openhft.chronicle.wire.DocumentContext;

/**
 * Runs trials of Chronicle Queue, with an appender on one core and a tailer on another. The arguments
 * are those cores, and the property {@code words} is the length of a message.
 *
 * <p>A request on standard input is a line with one of these, and a line with a new queue's directory.
 * Its answer is a line of numbers.
 *
 * <ul>
 *   <li>{@code stream NS} sends flat out for that long. The answer is the nanoseconds until the last
 *       message was read, and the number of messages.
 *   <li>{@code paced COUNT NS} sends at that interval. The answer is the nanoseconds from when each
 *       message was due until it was read.
 * </ul>
 */
public final class Trials {
    private static final int WORDS = Integer.getInteger("words");
    /** The messages that are sent before the clock starts, so that the file is made and mapped. */
    private static final int OPENING = 20_000;
    private static final int MESSAGES_PER_CLOCK_READING = 4_096;
    /** A trial fits one mapping of this size, so that it never waits for the next. */
    private static final long BLOCK_BYTES = 1L << 30;

    private final int appenderCore;
    private final int tailerCore;

    private Trials(int appenderCore, int tailerCore) {
        this.appenderCore = appenderCore;
        this.tailerCore = tailerCore;
    }

    public static void main(String[] cores) throws Exception {
        // Only answers may reach standard output, whatever a library prints.
        PrintStream answers = System.out;
        System.setOut(System.err);
        // If one side fails, the other would spin for ever.
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> fail(failure));

        Trials trials = new Trials(Integer.parseInt(cores[0]), Integer.parseInt(cores[1]));
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
        for (String request; (request = requests.readLine()) != null; ) {
            long[] answer = trials.run(request.split(" "), requests.readLine());
            answers.println(Arrays.stream(answer).mapToObj(Long::toString).collect(Collectors.joining(" ")));
        }
    }

    private static void fail(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private long[] run(String[] request, String directory) throws Exception {
        try (ChronicleQueue queue = SingleChronicleQueueBuilder.binary(directory)
                .blockSize(BLOCK_BYTES)
                .rollCycle(SparseRollCycles.LARGE_HOURLY_XSPARSE)
                .syncMode(SyncMode.NONE)
                .checkInterrupts(false)
                .build()) {
            return request[0].equals("stream")
                    ? stream(queue, Long.parseLong(request[1]))
                    : paced(queue, Integer.parseInt(request[1]), Long.parseLong(request[2]));
        } finally {
            // Otherwise the file would be unmapped during the next contender's trial.
            BackgroundResourceReleaser.releasePendingResources();
        }
    }

    private long[] stream(ChronicleQueue queue, long sendingNs) throws Exception {
        AtomicLong total = new AtomicLong(-1);
        long[] times = duet(
                queue,
                sender -> {
                    long start = System.nanoTime();
                    while (System.nanoTime() - start < sendingNs) {
                        sender.send(MESSAGES_PER_CLOCK_READING);
                    }
                    total.set(sender.sent);
                    return start;
                },
                receiver -> {
                    while (receiver.poll() || receiver.received != total.get()) {}
                    return System.nanoTime();
                });
        return new long[] {times[1] - times[0], total.get() - OPENING};
    }

    private long[] paced(ChronicleQueue queue, int count, long intervalNs) throws Exception {
        long[] read = new long[count];
        long firstDue = duet(
                queue,
                sender -> {
                    long first = System.nanoTime() + intervalNs;
                    for (int index = 0; index < count; index++) {
                        while (System.nanoTime() < first + index * intervalNs) {}
                        sender.send(1);
                    }
                    return first;
                },
                receiver -> {
                    for (int index = 0; index < count; index++) {
                        while (!receiver.poll()) {}
                        read[index] = System.nanoTime();
                    }
                    return 0;
                })[0];
        Arrays.setAll(read, index -> read[index] - (firstDue + index * intervalNs));
        return read;
    }

    private interface Side<End> {
        long play(End end);
    }

    /** Starts both sides together on their cores, after the opening, and gives what each returns. */
    private long[] duet(ChronicleQueue queue, Side<Sender> send, Side<Receiver> receive) throws Exception {
        CyclicBarrier opened = new CyclicBarrier(2);
        FutureTask<Long> sending = startOn(appenderCore, () -> {
            try (ExcerptAppender appender = queue.createAppender()) {
                Sender sender = new Sender(appender);
                sender.send(OPENING);
                opened.await();
                return send.play(sender);
            }
        });
        FutureTask<Long> receiving = startOn(tailerCore, () -> {
            try (ExcerptTailer tailer = queue.createTailer()) {
                Receiver receiver = new Receiver(tailer);
                while (receiver.received < OPENING) {
                    receiver.poll();
                }
                opened.await();
                long outcome = receive.play(receiver);
                if (receiver.wrongBits != 0) {
                    throw new IllegalStateException("the queue lost, repeated or damaged a message");
                }
                return outcome;
            }
        });
        return new long[] {sending.get(), receiving.get()};
    }

    private static FutureTask<Long> startOn(int core, Callable<Long> work) {
        FutureTask<Long> task = new FutureTask<>(() -> {
            try {
                Affinity.setAffinity(core);
                if (Affinity.getAffinity().cardinality() != 1 || Affinity.getCpu() != core) {
                    throw new IllegalStateException("cannot pin a thread to core " + core);
                }
                return work.call();
            } catch (Throwable failure) {
                fail(failure);
                throw failure;
            }
        });
        new Thread(task).start();
        return task;
    }

    /** One word of the message with this number, as the other rings send it. They count from 1. */
    private static long word(long number, int index) {
        return number + ((long) index << 48);
    }

    private static final class Sender {
        private final ExcerptAppender appender;
        private final Bytes<?> message = Bytes.allocateDirect(8L * WORDS).unchecked(true);
        long sent;

        Sender(ExcerptAppender appender) {
            this.appender = appender;
        }

        /** Publishes each message by itself, as raw bytes. */
        void send(int count) {
            for (int left = count; left > 0; left--) {
                sent++;
                message.clear();
                for (int index = 0; index < WORDS; index++) {
                    message.writeLong(word(sent, index));
                }
                appender.writeBytes(message);
            }
        }
    }

    private static final class Receiver {
        private final ExcerptTailer tailer;
        long received;
        long wrongBits;

        Receiver(ExcerptTailer tailer) {
            this.tailer = tailer;
        }

        /** Compares every word of the next message in place, or pauses if there is none. */
        boolean poll() {
            try (DocumentContext document = tailer.readingDocument()) {
                if (!document.isPresent()) {
                    Thread.onSpinWait();
                    return false;
                }
                received++;
                Bytes<?> message = document.wire().bytes();
                for (int index = 0; index < WORDS; index++) {
                    wrongBits |= message.readLong() ^ word(received, index);
                }
                return true;
            }
        }
    }
}
