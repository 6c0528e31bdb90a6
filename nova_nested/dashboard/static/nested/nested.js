/* Pages that follow the cloud without a reload (see pages.py), and the buttons of our dialogs. */
(function () {
  'use strict';

  var LIVE = '[data-nested-live]';
  var SHORTEST_PAUSE = 4000;
  var LONGEST_PAUSE = 30000;
  var TIMEOUT = 60000;

  function namesOf($regions) {
    return $regions.toArray().map(function (each) { return each.dataset.region; }).join();
  }

  function itemsOf(menu) {
    return $(menu).find('a[id]').toArray().map(function (each) { return each.id; }).join();
  }

  /* An open menu stays open, unless its items have changed. */
  function swap(region, html) {
    if (html === (region.nestedHtml || region.innerHTML)) {
      return;
    }
    var open = $(region).find('.btn-group.open').toArray().map(itemsOf);
    region.innerHTML = region.nestedHtml = html;
    $(region).find('.btn-group').each(function () {
      $(this).toggleClass('open', open.indexOf(itemsOf(this)) >= 0);
    });
    // Puts the rows back in the order that the user has chosen.
    $(region).parent('table').trigger('update');
  }

  function update($live, html) {
    var $fresh = $($.parseHTML(html)).filter(LIVE).children('.nested-content');
    var $shown = $live.find('[data-region]');
    var $regions = $fresh.find('[data-region]');
    if (namesOf($shown) === namesOf($regions)) {
      $shown.each(function (index) { swap(this, $regions[index].innerHTML); });
    } else {
      $live.children('.nested-content').replaceWith($fresh);
    }
  }

  function showNotice($live, notice) {
    $live.toggleClass('nested-stale', Boolean(notice));
    $live.children('[data-notice]').each(function () {
      this.hidden = this.dataset.notice !== notice;
    });
  }

  function refresh(live) {
    var $live = $(live);
    return $.ajax(live.dataset.nestedLive, {
      headers: {'X-Nested-Refresh': live.dataset.project},
      timeout: TIMEOUT
    }).then(function (html) {
      update($live, html);
      showNotice($live, null);
    }, function (failed) {
      showNotice($live, [401, 409].indexOf(failed.status) < 0 ? 'other' : String(failed.status));
    });
  }

  /* A page that is slow to make is asked for less often. */
  function follow() {
    var started = Date.now();
    var shown = document.hidden ? [] : $(LIVE).filter(':visible').toArray();
    $.when.apply($, shown.map(refresh)).always(function () {
      var pause = Math.max(SHORTEST_PAUSE, 3 * (Date.now() - started));
      setTimeout(follow, Math.min(pause, LONGEST_PAUSE));
    });
  }

  setTimeout(follow, SHORTEST_PAUSE);

  // Horizon 25 disables these links while a form is sent, and fails to enable them again.
  $(document).on('hidden.bs.modal', function () {
    if ($(LIVE).length) {
      $('.ajax-modal, .dropdown-toggle').removeAttr('disabled');
    }
  });

  // AngularJS swallows a click on a link to the page itself.
  $(document).on('click', '[data-notice] [data-reload]', function () { location.reload(); });

  $(document).on('click', '.nested-copy button', function () {
    $(this).siblings('textarea')[0].select();
    // The newer navigator.clipboard is missing where Horizon is served without TLS.
    if (document.execCommand('copy')) {
      $(this).text(this.dataset.copied);
    }
  });
})();
