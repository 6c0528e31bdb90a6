/* Parts of a page that follow a host without a reload, and the buttons that copy a command. */
(function () {
  'use strict';

  var INTERVAL = 2000;

  function refresh() {
    var shown = document.hidden ? $() : $('[data-nested-refresh]:visible');
    var requests = shown.toArray().map(function (part) {
      return $.get(part.dataset.nestedRefresh).done(function (html) {
        var fresh = $($.parseHTML(html)).filter('[data-nested-refresh]');
        if (fresh.length && fresh.html() !== $(part).html()) {
          $(part).html(fresh.html());
        }
      });
    });
    $.when.apply($, requests).always(function () {
      setTimeout(refresh, INTERVAL);
    });
  }

  setTimeout(refresh, INTERVAL);

  $(document).on('click', '.nested-copy button', function () {
    $(this).siblings('textarea')[0].select();
    // The newer navigator.clipboard is missing where Horizon is served without TLS.
    if (document.execCommand('copy')) {
      $(this).text(this.dataset.copied);
    }
  });
})();
