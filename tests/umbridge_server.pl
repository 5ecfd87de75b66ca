# A mock UM-Bridge server on a free loopback port, which it prints with its process ID. It appends each request line to
# the file that its argument names. Both models map (x, s) to (s x^2, x1 + x2); only "smooth" has a gradient.
use strict;
use warnings;
use IO::Socket::INET;

alarm 300;
$SIG{PIPE} = 'IGNORE';
$| = 1;
my $server = IO::Socket::INET->new(LocalAddr => '127.0.0.1', LocalPort => 0, Listen => 16) or die $!;
print $server->sockport, " $$\n";

sub parse_numbers {
    my ($body, $key) = @_;
    my ($text) = $body =~ /"$key":([^"]*)/;
    return $text =~ /(-?[\d.]+(?:e[-+]?\d+)?)/g;
}

sub compute_response {
    my ($path, $body) = @_;
    return (307, '') if $path =~ m{^/moved};
    return (200, '{"protocolVersion": 1.0, "models": ["smooth", "rough"]}') if $path =~ m{/Info$};
    return (200, '{"inputSizes": [2, 1]}') if $path =~ m{/InputSizes$};
    return (200, '{"outputSizes": [2, 1]}') if $path =~ m{/OutputSizes$};
    return (200, '{"support": {"Gradient": ' . ($body =~ /smooth/ ? 'true' : 'false') . '}}') if $path =~ m{/ModelInfo$};
    my ($x1, $x2, $s) = parse_numbers($body, 'input');
    my ($mode) = $body =~ /"mode":\s*"(\w+)"/;
    $mode //= '';
    return (0, '') if $mode eq 'hang';
    return (400, '{"error": {"type": "InvalidInput", "message": "no mesh"}}') if $mode eq 'reject';
    return (500, 'diverged') if $mode eq 'fail' || $mode eq 'positive' && $x1 < 0;
    return (200, '{"output": [[1], [2]]}') if $mode eq 'short';
    return (200, sprintf '{"output": [[%.17g, %.17g], [%.17g]]}', $s * $x1**2, $s * $x2**2, $x1 + $x2)
      if $path eq '/Evaluate';
    my ($g1, $g2) = parse_numbers($body, 'sens');
    my ($input, $output) = (parse_numbers($body, 'inWrt'), parse_numbers($body, 'outWrt'));
    my @gradient =
        $output ? ($input ? (0) : ($g1, $g1))
      : $input  ? ($g1 * $x1**2 + $g2 * $x2**2)
      :           (2 * $s * $x1 * $g1, 2 * $s * $x2 * $g2);
    return (200, '{"output": [' . join(', ', map { sprintf '%.17g', $_ } @gradient) . ']}');
}

my @unanswered;
while (my $client = $server->accept) {
    my $header = do { local $/ = "\r\n\r\n"; <$client> } // next;
    my ($path) = $header =~ /^\w+ (\S+)/;
    my ($length) = $header =~ /^Content-Length: (\d+)/mi;
    read $client, my $body, $length // 0;
    open my $log, '>>', $ARGV[0] or die $!;
    print $log "$path\n";
    close $log;
    my ($status, $text) = compute_response($path, $body);
    push @unanswered, $client and next unless $status;
    print $client "HTTP/1.1 $status Status\r\nLocation: /Info\r\nConnection: close\r\n\r\n$text";
    close $client;
}
