import java.io.IOException;
import java.lang.reflect.Field;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Arrays;

/**
 * Runs the main class named by the first argument with every server bound to loopback.
 *
 * <p>Beam's Java servers listen on all interfaces whatever host they are given, and run any code
 * that is sent to them. They have no option against that, so this changes what "any address" means.
 */
public class Loopback {
  public static void main(String[] arguments) throws Exception {
    Object addresses = open(InetAddress.class, "impl").get(null);
    open(addresses.getClass(), "anyLocalAddress").set(addresses, InetAddress.getLoopbackAddress());
    if (!new InetSocketAddress(0).getAddress().isLoopbackAddress()) {
      throw new IllegalStateException("this Java cannot keep Beam's servers on loopback");
    }
    Thread watcher = new Thread(Loopback::exitWithParent);
    watcher.setDaemon(true);
    watcher.start();
    Object rest = Arrays.copyOfRange(arguments, 1, arguments.length);
    Class.forName(arguments[0]).getMethod("main", String[].class).invoke(null, rest);
  }

  private static Field open(Class<?> owner, String name) throws NoSuchFieldException {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  /** Standard input is a pipe from the parent, which closes however the parent ends. */
  private static void exitWithParent() {
    try {
      System.in.readAllBytes();
    } catch (IOException closed) {
      // The same as its end.
    }
    Runtime.getRuntime().halt(1);
  }
}
