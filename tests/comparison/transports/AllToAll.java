import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.logging.Level;
import java.util.logging.Logger;
import org.jgroups.Address;
import org.jgroups.BytesMessage;
import org.jgroups.JChannel;
import org.jgroups.Message;
import org.jgroups.Receiver;
import org.jgroups.View;
import org.jgroups.util.MessageBatch;

/**
 * One of MEMBERS peers. For each line `SIZE MESSAGES` of its input it sends so many to all, waits for as many from each
 * of the others, and reports. A message begins with its number, and one out of order ends the process.
 */
public final class AllToAll implements Receiver {
    private final int members;
    private final CountDownLatch complete = new CountDownLatch(1);
    private final Map<Address, AtomicLong> nextFrom = new ConcurrentHashMap<>();
    /** A permit for each message received. */
    private final Semaphore received = new Semaphore(0);

    private AllToAll(int members) {
        this.members = members;
    }

    public static void main(String[] arguments) throws Exception {
        Logger.getLogger("").setLevel(Level.WARNING);
        var peer = new AllToAll(Integer.parseInt(arguments[0]));
        try (var channel = new JChannel("udp.xml")) {
            channel.setDiscardOwnMessages(true).setReceiver(peer).connect("all-to-all");
            System.out.println("joined");
            peer.complete.await();
            System.out.println("complete");
            peer.serve(channel);
        }
    }

    private void serve(JChannel channel) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        long sent = 0;
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            int size = Integer.parseInt(words[0]), messages = Integer.parseInt(words[1]);
            long began = System.nanoTime();
            for (int count = 0; count < messages; count++) {
                channel.send(new BytesMessage(null, ByteBuffer.allocate(size).putLong(sent++).array()));
            }
            int due = messages * (members - 1);
            received.acquire(due);
            double seconds = (System.nanoTime() - began) / 1e9;
            System.out.println(String.format(Locale.ROOT, "{\"received\":%d,\"seconds\":%f}", due, seconds));
        }
    }

    @Override
    public void viewAccepted(View view) {
        if (view.size() == members) {
            complete.countDown();
        }
    }

    @Override
    public void receive(Message message) {
        check(message, next(message.getSrc()));
        received.release();
    }

    @Override
    public void receive(MessageBatch batch) {
        AtomicLong next = next(batch.sender());
        for (Message message : batch) {
            check(message, next);
        }
        received.release(batch.size());
    }

    private AtomicLong next(Address sender) {
        return nextFrom.computeIfAbsent(sender, unused -> new AtomicLong());
    }

    private static void check(Message message, AtomicLong next) {
        if (ByteBuffer.wrap(message.getArray()).getLong(message.getOffset()) != next.getAndIncrement()) {
            System.err.println("a message of " + message.getSrc() + " is out of order");
            Runtime.getRuntime().halt(1);
        }
    }
}
