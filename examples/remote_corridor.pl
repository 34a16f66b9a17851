#!/usr/bin/env perl
# A simulator with only a socket and JSON: walk to the right end of a corridor.
#
#   impala-train --level_name=remote --observation_space='{n: 8}' --action_space='{n: 2}' --logdir=runs/corridor
#   perl examples/remote_corridor.pl localhost:7001 2000
use strict;
use warnings;
use IO::Socket::INET;
use JSON::PP;

my ($address, $episodes) = ($ARGV[0] // 'localhost:7001', $ARGV[1] // 2000);
my $socket = IO::Socket::INET->new($address) or die "Cannot connect to $address: $!\n";

sub ask {
    my $request = encode_json({@_});
    print $socket length($request) . ":$request,";
    my $size = do { local $/ = ':'; <$socket> } // die "The server has gone.\n";
    chop $size;
    read $socket, my $payload, $size + 1;
    chop $payload;
    my $reply = decode_json($payload);
    die "$reply->{message}\n" if $reply->{response} eq 'error';
    return $reply->{data};
}

ask(command => 'init', lists => \1, token => $ENV{IMPALA_TOKEN});
for my $episode (1 .. $episodes) {
    my ($place, $steps) = (0, 0);
    my $action = ask(command => 'update', reward => undef, state => $place, terminal => \0);
    while ($place < 7 && $steps++ < 100) {
        $place += $action ? 1 : $place ? -1 : 0;
        my $is_out = $place == 7;
        $action = ask(
            command => 'update', reward => $is_out ? 1 : -0.05, state => $place, terminal => $is_out ? \1 : \0,
        );
    }
    ask(command => 'reset') if $place < 7;    # A time limit is not terminal.
    print "Episode $episode: $steps steps\n" if $episode % 100 == 0 || $episode == $episodes;
}
